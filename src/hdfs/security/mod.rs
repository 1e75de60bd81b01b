//! Who we are, and how we prove it.

use std::env;
use std::sync::Arc;

use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::proto::{DatanodeId, Token};
use super::rpc::{Endpoint, Nameservice};
use super::{Caller, Client, ClusterOptions, Config, Error, ErrorKind, Result};

pub trait Layer: Send + Sync {
    fn largest_message(&self) -> usize;
    fn wrap(&mut self, message: &[u8]) -> Result<Vec<u8>>;
    fn unwrap(&mut self, token: Vec<u8>) -> Result<Vec<u8>>;
}

#[derive(Clone, Message)]
pub struct Offer {
    #[prost(bytes = "vec", optional, tag = "5")]
    pub challenge: Option<Vec<u8>>,
}

impl Offer {
    pub fn is_token(&self) -> bool {
        false
    }
}

pub enum Mechanism {}

impl Mechanism {
    pub async fn step(&mut self, _: &[u8]) -> Result<Vec<u8>> {
        match *self {}
    }
    pub fn finish(self) -> Result<Option<Box<dyn Layer>>> {
        match self {}
    }
}

pub enum Authenticator<'a> {
    User(&'a Identity, &'a Nameservice),
    Block(&'a Identity, &'a Token),
}

impl Authenticator<'_> {
    pub fn needs_sasl(&self) -> bool {
        false
    }
    pub fn identity(&self) -> Option<&Identity> {
        let (Self::User(identity, _) | Self::Block(identity, _)) = self;
        Some(identity)
    }
    pub fn allow_simple(&self) -> Result<()> {
        Ok(())
    }
    pub async fn choose(&self, _: Vec<Offer>, _: &Endpoint) -> Result<(Offer, Option<Mechanism>)> {
        Err(Error::new(ErrorKind::Unsupported, "SASL is not supported"))
    }
}

pub struct Identity {
    pub short_name: String,
    pub full_name: String,
    pub impersonator: Option<String>,
}

impl Identity {
    pub fn own(_: &Config, _: &ClusterOptions) -> Result<Self> {
        let local = nix::unistd::User::from_uid(nix::unistd::geteuid())
            .ok()
            .flatten();
        let name = env::var("HADOOP_USER_NAME")
            .ok()
            .or(local.map(|user| user.name));
        let name =
            name.ok_or_else(|| Error::new(ErrorKind::Unauthenticated, "this uid has no name"))?;
        Ok(Self {
            short_name: name.clone(),
            full_name: name,
            impersonator: None,
        })
    }
    pub fn describe(&self) -> String {
        format!("simple authentication as {:?}", self.full_name)
    }
    pub async fn for_caller(
        &self,
        caller: &Caller,
        known: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>> {
        let name = caller.hdfs_name.clone();
        Ok(known.cloned().unwrap_or_else(|| {
            Arc::new(Self {
                short_name: name.clone(),
                full_name: name,
                impersonator: None,
            })
        }))
    }
}

pub enum Transport {
    Plain(TcpStream),
    Protected(
        Box<dyn AsyncRead + Send + Sync + Unpin>,
        Box<dyn AsyncWrite + Send + Sync + Unpin>,
    ),
}

impl Client {
    pub(crate) async fn secure_transfer(
        &self,
        socket: TcpStream,
        _: &DatanodeId,
        _: &Token,
    ) -> Result<Transport> {
        Ok(Transport::Plain(socket))
    }
}
