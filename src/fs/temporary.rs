//! Hidden files in HDFS, which a later mount removes if this one dies first.

use super::staging::{Leftover, Record};
use super::{Caller, Filesystem, Result, Spot};
use crate::hdfs::{Client, CreateOptions, ErrorKind, FileWriter};

pub struct Temporary {
    /// By name and never by file id, which lives on in the file that this one becomes.
    pub address: String,
    client: Client,
    record: Option<Record>,
}

impl Filesystem {
    /// Notes a hidden name that is about to be used.
    pub(super) fn reserve_temporary(
        &self,
        caller: &Caller,
        client: &Client,
        spot: &Spot,
    ) -> Result<Temporary> {
        let address = self.address_of(spot)?;
        let record = self.record(
            caller,
            client,
            Leftover::Temporary {
                path: address.clone(),
            },
        );
        Ok(Temporary {
            address,
            client: client.clone(),
            record,
        })
    }

    pub(super) async fn create_temporary(
        &self,
        caller: &Caller,
        client: &Client,
        spot: &Spot,
        options: &CreateOptions,
    ) -> Result<(Temporary, FileWriter)> {
        let temporary = self.reserve_temporary(caller, client, spot)?;
        let (writer, _) = client.create(&temporary.address, options).await?;
        Ok((temporary, writer))
    }
}

impl Temporary {
    /// Passes `outcome` on. Success means that the hidden name is gone; else it is removed now.
    pub async fn conclude<T>(self, outcome: Result<T>) -> Result<T> {
        match &outcome {
            Ok(_) => {}
            Err(error) if error.is(ErrorKind::Unreachable) => drop(tokio::spawn(self.remove())),
            Err(_) => self.remove().await,
        }
        outcome
    }

    pub async fn remove(self) {
        match self.client.delete(&self.address, false).await {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                tracing::warn!(
                    "cannot remove {:?}, which the next mount will: {error}",
                    self.address
                );
                self.record.into_iter().for_each(Record::leave);
            }
            _ => {}
        }
    }
}
