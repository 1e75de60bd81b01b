//! Seeded mutations of a valid sample, for the parsers' tests.

/// Values at which lengths, varints and quoting go wrong.
const EDGES: &[u8] = b"\x00\x01\x7f\x80\xfe\xff\"\\<>&${}=,";

/// `HDFS_FUSE_FUZZ_ITERATIONS` makes a run longer.
pub fn each_mutation(sample: &[u8], mut check: impl FnMut(&[u8])) {
    let iterations = std::env::var("HDFS_FUSE_FUZZ_ITERATIONS");
    for seed in 0..iterations.map_or(2000, |count| count.parse().unwrap()) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = sample.to_vec();
        for _ in 0..random.usize(1..5) {
            let start = random.usize(..=bytes.len());
            let end = (start + random.usize(..12)).min(bytes.len());
            let one = (start + 1).min(bytes.len());
            let from = random.usize(..sample.len());
            match random.u8(..12) {
                0 => bytes.truncate(start),
                1 | 2 => drop(bytes.drain(start..end)),
                3 | 4 => drop(bytes.splice(start..start, sample[from..].iter().copied().take(40))),
                5..=8 => drop(bytes.splice(start..one, random.choice(EDGES).copied())),
                _ => drop(bytes.splice(start..one, [random.u8(..)])),
            }
        }
        check(&bytes);
    }
}
