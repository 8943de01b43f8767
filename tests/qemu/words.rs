//! Machine words in a buffer of bytes.

use rand::Rng;
use rand::rngs::SmallRng;
use spillcheck_mir::Target;

fn word_bytes(target: &Target) -> usize {
    usize::from(target.pointer_bits / 8)
}

/// The low `size` bytes of a number, in the target's order.
pub fn encode(target: &Target, value: u64, size: usize) -> Vec<u8> {
    if target.is_big_endian { value.to_be_bytes()[8 - size..].into() } else { value.to_le_bytes()[..size].into() }
}

pub fn decode(target: &Target, bytes: &[u8]) -> u64 {
    let append = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
    if target.is_big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) }
}

pub fn get_word(target: &Target, memory: &[u8], at: usize) -> u64 {
    decode(target, &memory[at..][..word_bytes(target)])
}

pub fn put_word(target: &Target, memory: &mut [u8], at: usize, value: u64) {
    memory[at..][..word_bytes(target)].copy_from_slice(&encode(target, value, word_bytes(target)));
}

/// Words that are random, small, next to a power of two, or equal or close to each other.
pub fn boundary_words(target: &Target, size: usize, rng: &mut SmallRng) -> Vec<u8> {
    let (mut memory, common) = (vec![0; size], boundary_word(rng));
    for at in (0..size).step_by(word_bytes(target)) {
        let word = match rng.random_range(0..8) {
            0 | 1 => common,
            2 => common ^ 1 << rng.random_range(0..64),
            _ => boundary_word(rng),
        };
        put_word(target, &mut memory, at, word);
    }
    memory
}

fn boundary_word(rng: &mut SmallRng) -> u64 {
    let near = |rng: &mut SmallRng, value: u64| value.wrapping_add_signed(rng.random_range(-1..=1));
    match rng.random_range(0..8) {
        0 => near(rng, 0),
        1 => rng.random_range(0..130),
        2 | 3 => {
            let power = 1u64 << [7, 15, 31, 31, 32, 63, 63, rng.random_range(0..64)][rng.random_range(0..8)];
            let signed = if rng.random() { power } else { power.wrapping_neg() };
            near(rng, signed)
        }
        // The upper half must make no difference to a 32-bit opcode.
        4 => rng.random::<u64>() << 32 | near(rng, 0) >> 32,
        _ => rng.random(),
    }
}
