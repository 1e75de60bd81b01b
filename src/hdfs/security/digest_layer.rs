//! DIGEST-MD5's protection of messages (RFC 2831, sections 2.3 and 2.4).
//!
//! ```text
//! message | padding (3DES only) | MAC (10 bytes) | 0x0001 | sequence number (4 bytes)
//! \______________ encrypted, for privacy ______/
//! ```

use cbc::cipher::{BlockModeDecrypt, BlockModeEncrypt, InvalidLength, KeyIvInit, inout::InOutBuf};
use des::TdesEde2;
use hmac::{Hmac, KeyInit, Mac};
use md5::{Digest, Md5};
use rc4::{Rc4, StreamCipher};

use super::protection::{Layer, room_in, tampered};
use crate::hdfs::{Error, ErrorKind, Result};

const MAC_LENGTH: usize = 10;
const MESSAGE_TYPE: [u8; 2] = [0, 1];
const TRAILER_LENGTH: usize = 6;
const DES_BLOCK: usize = 8;

#[derive(Clone, Copy)]
pub enum Cipher {
    TripleDes,
    Rc4,
}

impl Cipher {
    pub fn named(name: &str) -> Option<Self> {
        [Self::TripleDes, Self::Rc4]
            .into_iter()
            .find(|cipher| cipher.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::TripleDes => "3des",
            Self::Rc4 => "rc4",
        }
    }
}

pub struct DigestLayer {
    pub sealer: Sealer,
    pub opener: Opener,
}

pub type Sealer = Direction<cbc::Encryptor<TdesEde2>>;
pub type Opener = Direction<cbc::Decryptor<TdesEde2>>;

pub struct Direction<Des> {
    signer: Hmac<Md5>,
    sequence: u32,
    keystream: Keystream<Des>,
    pub largest_message: usize,
}

enum Keystream<Des> {
    None,
    Rc4(Box<Rc4>),
    Des(Box<Des>),
}

impl DigestLayer {
    pub fn new(secret: &[u8; 16], cipher: Option<Cipher>, server_buffer: usize) -> Result<Self> {
        let room = room_in(server_buffer);
        let unfit = |error: InvalidLength| Error::new(ErrorKind::Other, error.to_string());
        Ok(Self {
            sealer: Direction::new(secret, "client-to-server", cipher, room).map_err(unfit)?,
            opener: Direction::new(secret, "server-to-client", cipher, room).map_err(unfit)?,
        })
    }
}

impl Layer for DigestLayer {
    fn largest_message(&self) -> usize {
        self.sealer.largest_message
    }

    fn wrap(&mut self, message: &[u8]) -> Result<Vec<u8>> {
        Ok(self.sealer.seal(message.to_vec()))
    }

    fn unwrap(&mut self, token: Vec<u8>) -> Result<Vec<u8>> {
        self.opener.open(token)
    }
}

impl<Des: KeyIvInit> Direction<Des> {
    fn new(
        secret: &[u8; 16],
        way: &str,
        cipher: Option<Cipher>,
        largest_message: usize,
    ) -> std::result::Result<Self, InvalidLength> {
        let derive = |label: String| Md5::new_with_prefix(secret).chain_update(label).finalize();
        let signing = derive(format!(
            "Digest session key to {way} signing key magic constant"
        ));
        let sealing = derive(format!("Digest H(A1) to {way} sealing key magic constant"));
        let keystream = match cipher {
            None => Keystream::None,
            Some(Cipher::Rc4) => Keystream::Rc4(Box::new(Rc4::new_from_slice(&sealing)?)),
            Some(Cipher::TripleDes) => {
                let key = des_key(sealing.into());
                Keystream::Des(Box::new(Des::new_from_slices(&key, &sealing[8..])?))
            }
        };
        Ok(Self {
            signer: Hmac::new_from_slice(&signing)?,
            sequence: 0,
            keystream,
            largest_message,
        })
    }

    /// The MAC and the trailer of the next message.
    fn sign(&mut self, message: &[u8]) -> (Hmac<Md5>, Vec<u8>) {
        let number = self.sequence.to_be_bytes();
        self.sequence = self.sequence.wrapping_add(1);
        let mac = self
            .signer
            .clone()
            .chain_update(number)
            .chain_update(message);
        (mac, [&MESSAGE_TYPE[..], &number].concat())
    }
}

impl Sealer {
    pub fn seal(&mut self, mut message: Vec<u8>) -> Vec<u8> {
        let (mac, trailer) = self.sign(&message);
        if matches!(self.keystream, Keystream::Des(_)) {
            let padding = DES_BLOCK - (message.len() + MAC_LENGTH) % DES_BLOCK;
            message.resize(message.len() + padding, padding as u8);
        }
        message.extend_from_slice(&mac.finalize().into_bytes()[..MAC_LENGTH]);
        match &mut self.keystream {
            Keystream::None => {}
            Keystream::Rc4(rc4) => rc4.apply_keystream(&mut message),
            Keystream::Des(des) => {
                des.encrypt_blocks_inout(InOutBuf::from(&mut message[..]).into_chunks().0);
            }
        }
        message.extend(trailer);
        message
    }
}

impl Opener {
    pub fn open(&mut self, mut token: Vec<u8>) -> Result<Vec<u8>> {
        let cut = |token: &mut Vec<u8>, length: usize| {
            let start = token.len().checked_sub(length).ok_or_else(tampered)?;
            Ok::<_, Error>(token.split_off(start))
        };
        let trailer = cut(&mut token, TRAILER_LENGTH)?;
        match &mut self.keystream {
            Keystream::None => {}
            Keystream::Rc4(rc4) => rc4.apply_keystream(&mut token),
            Keystream::Des(des) => {
                des.decrypt_blocks_inout(InOutBuf::from(&mut token[..]).into_chunks().0);
            }
        }
        let claimed = cut(&mut token, MAC_LENGTH)?;
        if matches!(self.keystream, Keystream::Des(_)) {
            let padding = token.last().copied().unwrap_or(0);
            cut(&mut token, padding.into())?;
        }
        let (mac, expected_trailer) = self.sign(&token);
        let genuine = mac.verify_truncated_left(&claimed).is_ok() && trailer == expected_trailer;
        genuine.then_some(token).ok_or_else(tampered)
    }
}

/// Spreads the first 14 bytes over 16, since DES ignores the low bit of each.
fn des_key(bytes: [u8; 16]) -> [u8; 16] {
    let bits = u128::from_be_bytes(bytes);
    std::array::from_fn(|index| (bits >> (120 - 7 * index)) as u8 & 0xfe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_or_repeated_message_is_refused() {
        for cipher in [None, Some(Cipher::Rc4), Some(Cipher::TripleDes)] {
            let opener = || Opener::new(&[7; 16], "way", cipher, 1).unwrap();
            let mut sealer = Sealer::new(&[7; 16], "way", cipher, 1).unwrap();
            let token = sealer.seal(b"a message".to_vec());
            let mut genuine = opener();
            assert_eq!(genuine.open(token.clone()).unwrap(), b"a message");
            assert!(genuine.open(token.clone()).is_err());
            for index in 0..token.len() {
                let mut changed = token.clone();
                changed[index] ^= 1;
                assert!(opener().open(changed).is_err());
                assert!(opener().open(token[..index].to_vec()).is_err());
            }
        }
    }
}
