//! Finds the DataNode that is to blame when a pipeline fails or stalls.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::hdfs::data::connection::{answers, silent};
use crate::hdfs::data::nodes::DataNodes;
use crate::hdfs::proto::LocatedBlock;
use crate::hdfs::{Client, Error};

#[derive(Debug)]
pub struct Fault {
    /// The culprit's place in the pipeline. A broken connection has none: it may be our own pause or the network.
    pub node: Option<usize>,
    pub error: Error,
    /// When the trouble began.
    pub since: Instant,
}

impl Fault {
    pub fn at(node: usize, error: Error) -> Fault {
        Fault {
            node: Some(node),
            ..error.into()
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        Fault {
            node: None,
            error,
            since: Instant::now(),
        }
    }
}

/// A frozen DataNode stalls the whole pipeline, and its neighbour takes over a minute to say so.
/// So we ask each of them ourselves.
#[derive(Clone)]
pub struct Watch {
    addresses: Arc<[String]>,
    patience: Duration,
    timeout: Duration,
}

impl Watch {
    pub fn new(client: &Client, nodes: &DataNodes, block: &LocatedBlock) -> Watch {
        let ids = block.locs.iter().map(|node| &node.id);
        Watch {
            addresses: ids.map(|id| client.datanode_address(id)).collect(),
            patience: nodes.patience(),
            timeout: client.timeout(),
        }
    }

    /// Run this while waiting for the pipeline, and drop it when the pipeline answers.
    pub async fn stalled(self) -> Fault {
        let since = Instant::now();
        let mut node = None;
        // If all are alive, one may be syncing a busy disk, so wait longer.
        while node.is_none() && since.elapsed() + self.patience * 3 / 2 <= self.timeout {
            sleep(self.patience / 2).await;
            let probes = self
                .addresses
                .iter()
                .map(|address| answers(address, self.patience));
            let answers = join_all(probes).await;
            node = answers.iter().position(|answers| !answers);
        }
        let error = silent();
        Fault { node, error, since }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn the_node_that_accepts_but_never_answers_is_blamed() {
        let live = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let frozen = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = |listener: &TcpListener| listener.local_addr().unwrap().to_string();
        let watch = Watch {
            addresses: [address(&live), address(&frozen), address(&live)].into(),
            patience: Duration::from_millis(500),
            timeout: Duration::from_secs(60),
        };
        tokio::spawn(async move { while live.accept().await.is_ok() {} });
        assert_eq!(watch.stalled().await.node, Some(1));
    }
}
