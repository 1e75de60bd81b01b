//! AES in counter mode over a whole file, so that any range can be read or appended by itself.

use aes::{Aes128, Aes192, Aes256};
use ctr::Ctr128BE;
use ctr::cipher::{KeyIvInit, StreamCipher, StreamCipherSeek};

pub struct Cipher {
    key: Key,
    iv: [u8; 16],
}

enum Key {
    Aes128([u8; 16]),
    Aes192([u8; 24]),
    Aes256([u8; 32]),
}

impl Cipher {
    pub fn new(key: &[u8], iv: &[u8]) -> Option<Cipher> {
        let key = match key.len() {
            16 => Key::Aes128(key.try_into().ok()?),
            24 => Key::Aes192(key.try_into().ok()?),
            _ => Key::Aes256(key.try_into().ok()?),
        };
        let iv = iv.try_into().ok()?;
        Some(Cipher { key, iv })
    }

    /// Encrypts or decrypts the file's bytes at `offset`.
    pub fn apply(&self, offset: u64, bytes: &mut [u8]) {
        let iv = &self.iv.into();
        match self.key {
            Key::Aes128(key) => apply(Ctr128BE::<Aes128>::new(&key.into(), iv), offset, bytes),
            Key::Aes192(key) => apply(Ctr128BE::<Aes192>::new(&key.into(), iv), offset, bytes),
            Key::Aes256(key) => apply(Ctr128BE::<Aes256>::new(&key.into(), iv), offset, bytes),
        }
    }
}

/// No offset can exhaust a counter of 128 bits.
fn apply(mut stream: impl StreamCipher + StreamCipherSeek, offset: u64, bytes: &mut [u8]) {
    stream.seek(offset);
    stream.apply_keystream(bytes);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keystream(iv: u128, offset: u64) -> [u8; 40] {
        let (cipher, mut bytes) = (Cipher::new(&[7; 16], &iv.to_be_bytes()).unwrap(), [0; 40]);
        cipher.apply(offset, &mut bytes);
        bytes
    }

    #[test]
    fn the_counter_is_added_to_the_whole_iv_as_in_hadoop() {
        for iv in [0, u128::from(u64::MAX), u128::MAX] {
            for offset in [5, 16, 1 << 40, u64::MAX] {
                let moved = iv.wrapping_add(u128::from(offset / 16));
                assert_eq!(keystream(iv, offset), keystream(moved, offset % 16));
            }
        }
        assert_eq!(keystream(1, 0)[5..], keystream(1, 5)[..35]);
    }

    #[test]
    fn other_lengths_are_refused() {
        assert!(Cipher::new(&[0; 15], &[0; 16]).is_none());
        assert!(Cipher::new(&[0; 32], &[0; 8]).is_none());
    }
}
