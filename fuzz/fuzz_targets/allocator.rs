#![cfg_attr(fuzzing, no_main)]

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| spillcheck_fuzz::FuzzTarget::Allocator.assert_holds(bytes));

#[cfg(not(fuzzing))]
fn main() {
    eprintln!("run this target with `cargo fuzz run --sanitizer none allocator`");
}
