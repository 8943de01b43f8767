//! The semantics against QEMU: the same MIR runs in the interpreter and, through llc and lld, on an emulated machine.

mod banks;
mod case;
mod generated;
mod hardware;
mod opcodes;
mod words;

macro_rules! on_each_platform {
    ($($name:ident: $platform:ident,)*) => {$(
        mod $name {
            #[test]
            fn every_modelled_opcode_agrees() {
                crate::opcodes::check(crate::hardware::$platform);
            }

            #[test]
            fn generated_functions_agree() {
                crate::generated::check(crate::hardware::$platform);
            }
        }
    )*};
}

on_each_platform! {
    mips: MIPS,
    mipsel: MIPSEL,
    aarch64: AARCH64,
    ppc64le: PPC64LE,
    ppc64: PPC64,
}
