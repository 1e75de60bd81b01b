//! Arithmetic in GF(256), on single bytes and on whole buffers. Addition is XOR.

/// x^8 + x^4 + x^3 + x^2 + 1, without its highest term.
const POLYNOMIAL: u8 = 0x1d;

pub fn multiply(mut a: u8, b: u8) -> u8 {
    let mut product = 0;
    for bit in 0..8 {
        product ^= a * (b >> bit & 1);
        a = (a << 1) ^ ((a >> 7) * POLYNOMIAL);
    }
    product
}

/// a^254, since a^255 is one.
pub fn invert(a: u8) -> u8 {
    let (mut square, mut product) = (a, 1);
    for _ in 1..8 {
        square = multiply(square, square);
        product = multiply(product, square);
    }
    product
}

/// A constant, as its products with each value of a byte's low half and of its high half.
#[derive(Clone, Copy)]
pub struct Factor {
    low: [u8; 16],
    high: [u8; 16],
}

impl Factor {
    pub fn new(value: u8) -> Factor {
        Factor {
            low: std::array::from_fn(|half| multiply(value, half as u8)),
            high: std::array::from_fn(|half| multiply(value, (half as u8) << 4)),
        }
    }

    /// Adds the multiple of each byte of `source` to the same byte of `sum`, as far as both go.
    pub fn add_product(&self, source: &[u8], sum: &mut [u8]) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has AVX2.
            return unsafe { self.add_product_avx2(source, sum) };
        }
        self.add_product_bytewise(source, sum)
    }

    fn add_product_bytewise(&self, source: &[u8], sum: &mut [u8]) {
        for (byte, sum) in source.iter().zip(sum) {
            *sum ^= self.low[usize::from(byte & 15)] ^ self.high[usize::from(byte >> 4)];
        }
    }

    /// A byte shuffle makes 32 table look-ups at once.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn add_product_avx2(&self, source: &[u8], sum: &mut [u8]) {
        use std::arch::x86_64::*;
        use std::mem::transmute;

        // SAFETY: both types are 32 bytes, any value of which is valid.
        let load = |bytes| unsafe { transmute::<[u8; 32], __m256i>(bytes) };
        // SAFETY: as above.
        let store = |vector| unsafe { transmute::<__m256i, [u8; 32]>(vector) };
        let twice = |table: [u8; 16]| load(std::array::from_fn(|index| table[index % 16]));
        let (low, high, mask) = (twice(self.low), twice(self.high), load([15; 32]));
        let len = source.len().min(sum.len());
        let (sources, source_rest) = source[..len].as_chunks();
        let (sums, sum_rest) = sum[..len].as_chunks_mut();
        for (source, sum) in sources.iter().zip(sums) {
            let bytes = load(*source);
            let of_low = _mm256_shuffle_epi8(low, _mm256_and_si256(bytes, mask));
            let high_halves = _mm256_and_si256(_mm256_srli_epi16::<4>(bytes), mask);
            let product = _mm256_xor_si256(of_low, _mm256_shuffle_epi8(high, high_halves));
            *sum = store(_mm256_xor_si256(load(*sum), product));
        }
        self.add_product_bytewise(source_rest, sum_rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_but_zero_has_its_inverse() {
        assert_eq!(multiply(0x80, 2), 0x1d);
        assert!((1..=255).all(|a| multiply(a, invert(a)) == 1));
    }

    #[test]
    fn buffers_multiply_like_their_bytes_at_any_length() {
        let source: Vec<u8> = (0..=255).cycle().take(600).collect();
        for value in 0..=255 {
            let source = &source[usize::from(value % 7)..][..256 + usize::from(value)];
            let expected: Vec<u8> = source.iter().map(|&b| 0x5a ^ multiply(value, b)).collect();
            for add in [Factor::add_product, Factor::add_product_bytewise] {
                let mut sum = vec![0x5a; source.len() + 40];
                add(&Factor::new(value), source, &mut sum);
                assert_eq!(sum[..source.len()], expected);
                assert_eq!(sum[source.len()..], [0x5a; 40]);
            }
        }
    }
}
