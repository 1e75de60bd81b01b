//! File contents that Rust and Java (tests/java/Seeded.java) both derive from a seed and an offset.

pub fn seeded(seed: u64, length: usize) -> Vec<u8> {
    seeded_at(seed, 0, length)
}

pub fn seeded_at(seed: u64, offset: u64, length: usize) -> Vec<u8> {
    let skip = (offset % 8) as usize;
    let base = seed.wrapping_mul(0xD1B5_4A32_D192_ED03).wrapping_add(1);
    let mut words = vec![[0; 8]; (skip + length).div_ceil(8)];
    for (slot, index) in words.iter_mut().zip(offset / 8..) {
        let word = base.wrapping_add(index).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        *slot = (word ^ (word >> 29)).to_le_bytes();
    }
    words.as_flattened()[skip..skip + length].to_vec()
}

/// Like `assert_eq!`, without printing megabytes.
#[track_caller]
pub fn assert_same(found: &[u8], expected: &[u8]) {
    if found != expected {
        let equal = found.iter().zip(expected).take_while(|(a, b)| a == b);
        panic!(
            "found {} bytes, expected {}; they differ from offset {}",
            found.len(),
            expected.len(),
            equal.count()
        );
    }
}
