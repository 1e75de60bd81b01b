//! The client's side of SASL DIGEST-MD5 (RFC 2831), with which Hadoop proves its tokens.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest as _, Md5};

use super::digest_layer::{Cipher, DigestLayer};
use super::protection::{Accepted, Level, unproven};
use crate::hdfs::proto::Token;
use crate::hdfs::{Error, ErrorKind, Result};

const DEFAULT_BUFFER: usize = 65_536;

pub struct Digest {
    user: String,
    password: String,
    uri: String,
    accepted: Accepted,
    /// Preferred over 3DES if the server offers it.
    pub cipher_wanted: Option<String>,
    session: Option<Session>,
}

struct Session {
    secret: [u8; 16],
    level: Level,
    cipher: Option<Cipher>,
    server_buffer: usize,
    expected_proof: String,
    proven: bool,
}

impl Digest {
    pub fn new(user: String, password: &[u8], uri: String, accepted: Accepted) -> Self {
        Self {
            user,
            password: BASE64_STANDARD.encode(password),
            uri,
            accepted,
            cipher_wanted: None,
            session: None,
        }
    }

    pub fn for_token(token: &Token, uri: String, accepted: Accepted) -> Self {
        let user = BASE64_STANDARD.encode(&token.identifier);
        Self::new(user, &token.password, uri, accepted)
    }

    /// Answers the server's challenge; then checks its proof, and answers nothing.
    pub fn step(&mut self, challenge: &[u8]) -> Result<Vec<u8>> {
        let challenge = String::from_utf8_lossy(challenge);
        let fields = parse(&challenge);
        if let Some(session) = &mut self.session {
            session.proven = fields.get("rspauth") == Some(&session.expected_proof);
            return session.proven.then(Vec::new).ok_or_else(unproven);
        }
        let mut random = [0; 24];
        getrandom::fill(&mut random).map_err(|error| unusable(&error.to_string()))?;
        let response = self.respond(&fields, &BASE64_STANDARD.encode(random))?;
        Ok(response.into_bytes())
    }

    fn respond(&mut self, fields: &HashMap<String, String>, own_nonce: &str) -> Result<String> {
        let field = |name: &str| fields.get(name).map(String::as_str);
        let offers = |name, default, wanted: &str| {
            let mut offered = field(name).unwrap_or(default).split(',');
            offered.any(|item: &str| item.trim() == wanted)
        };
        let nonce = field("nonce").ok_or_else(|| unusable("it has no nonce"))?;
        let realm = field("realm").unwrap_or_default();
        let level = self
            .accepted
            .agree(|level| offers("qop", "auth", level.qop()))?;
        let cipher = (level == Level::Privacy).then(|| {
            let names = self
                .cipher_wanted
                .as_deref()
                .into_iter()
                .chain(["3des", "rc4"]);
            let mut offered = names.filter(|name| offers("cipher", "", name));
            let known = offered.find_map(Cipher::named);
            known.ok_or_else(|| unusable("it offers neither 3des nor rc4"))
        });
        let cipher = cipher.transpose()?;

        let (user, uri, qop) = (&self.user, &self.uri, level.qop());
        let login = Md5::digest(format!("{user}:{realm}:{}", self.password));
        let nonces = format!(":{nonce}:{own_nonce}");
        let secret: [u8; 16] = Md5::new_with_prefix(login)
            .chain_update(nonces)
            .finalize()
            .into();
        let proof = |method: &str| {
            let zeros = format!(":{:032}", 0);
            let body = if level == Level::Authentication {
                ""
            } else {
                &zeros
            };
            let request = hex(&Md5::digest(format!("{method}:{uri}{body}")));
            let secret = hex(&secret);
            hex(&Md5::digest(format!(
                "{secret}:{nonce}:00000001:{own_nonce}:{qop}:{request}"
            )))
        };
        let [user, realm, nonce, uri] = [user, realm, nonce, uri].map(quote);
        let mut response = format!(
            "charset=utf-8,username={user},realm={realm},nonce={nonce},nc=00000001,\
             cnonce=\"{own_nonce}\",digest-uri={uri},response={},qop={qop}",
            proof("AUTHENTICATE")
        );
        if let Some(cipher) = cipher {
            response += &format!(",cipher=\"{}\"", cipher.name());
        }
        let server_buffer = field("maxbuf").and_then(|size| size.parse().ok());
        self.session = Some(Session {
            secret,
            level,
            cipher,
            server_buffer: server_buffer.unwrap_or(DEFAULT_BUFFER),
            expected_proof: proof(""),
            proven: false,
        });
        Ok(response)
    }

    /// The level agreed, once the challenge is answered.
    pub fn level(&self) -> Option<Level> {
        self.session.as_ref().map(|session| session.level)
    }

    /// Fails unless the server has proved that it knows the password too.
    pub fn finish(self) -> Result<Option<DigestLayer>> {
        let session = self.session.filter(|session| session.proven);
        let session = session.ok_or_else(unproven)?;
        let layer = || DigestLayer::new(&session.secret, session.cipher, session.server_buffer);
        (session.level != Level::Authentication)
            .then(layer)
            .transpose()
    }
}

/// Reads `name=value,name="quoted, value"`. The first of repeated names counts.
fn parse(text: &str) -> HashMap<String, String> {
    let (mut fields, mut letters) = (HashMap::new(), text.chars().peekable());
    while letters.peek().is_some() {
        let name: String = letters
            .by_ref()
            .take_while(|letter| *letter != '=')
            .collect();
        let (mut value, mut quoted) = (String::new(), false);
        while let Some(letter) = letters.next() {
            match letter {
                '"' => quoted = !quoted,
                '\\' if quoted => value.extend(letters.next()),
                ',' if !quoted => break,
                _ => value.push(letter),
            }
        }
        fields.entry(name.trim().to_owned()).or_insert(value);
    }
    fields
}

fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn unusable(problem: &str) -> Error {
    let message = format!("cannot answer the server's DIGEST-MD5 challenge: {problem}");
    Error::new(ErrorKind::Protocol, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hdfs::fuzz;
    use crate::hdfs::security::Layer;

    /// The example in section 4 of RFC 2831.
    fn example() -> (Digest, String) {
        let accepted = Accepted::only("key", Level::Authentication);
        let mut digest = Digest::new(
            "chris".into(),
            b"",
            "imap/elwood.innosoft.com".into(),
            accepted,
        );
        digest.password = "secret".into();
        let challenge = r#"realm="elwood.innosoft.com",nonce="OA6MG9tEQGm2hh",qop="auth""#;
        let response = digest.respond(&parse(challenge), "OA6MHXh6VqTrRk").unwrap();
        (digest, response)
    }

    #[test]
    fn both_proofs_match_the_standard() {
        let (mut digest, response) = example();
        assert_eq!(
            parse(&response)["response"],
            "d388dad90d4bbd760a152321f2143af7"
        );
        digest
            .step(b"rspauth=ea40f60335c427b5527b84dbabcdfffd")
            .unwrap();
        assert!(digest.finish().unwrap().is_none());
    }

    #[test]
    fn a_server_without_the_password_is_refused() {
        assert!(example().0.finish().is_err());
        assert!(example().0.step(b"rspauth=00").is_err());
    }

    #[test]
    fn fuzz_challenges_never_lower_the_level() {
        let sample =
            br#"realm="0",nonce="a\"b",qop="auth,auth-conf",cipher="3des,rc4",maxbuf=70000"#;
        let mut answered = 0;
        fuzz::each_mutation(sample, |challenge| {
            let accepted = Accepted::only("key", Level::Privacy);
            let mut digest = Digest::new("user".into(), b"password", "hdfs/0".into(), accepted);
            if digest.step(challenge).is_ok() {
                answered += 1;
                digest.session.as_mut().unwrap().proven = true;
                let mut layer = digest.finish().unwrap().unwrap();
                assert!(layer.largest_message() > 0);
                assert!(layer.unwrap(challenge.to_vec()).is_err());
            }
        });
        assert!(answered > 0);
    }
}
