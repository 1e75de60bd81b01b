//! Finds the KMS servers of a cluster.

use url::Url;

use crate::hdfs::{Client, Error, ErrorKind, Result};

const PROVIDER: &str = "hadoop.security.key.provider.path";
const OLD_PROVIDER: &str = "dfs.encryption.key.provider.uri";
const IGNORE_NAMENODE: &str = "dfs.client.ignore.namenode.default.kms.uri";

pub struct Provider {
    /// Such as `kms://https@a;b:9600/kms`.
    pub uri: String,
    pub servers: Vec<Url>,
}

impl Provider {
    /// As in Hadoop, the NameNode's word comes before the configuration's.
    pub async fn of(client: &Client) -> Result<Provider> {
        let config = client.config();
        let announced = match config.flag(IGNORE_NAMENODE, false)? {
            true => None,
            false => client.server_defaults().await?.key_provider_uri.clone(),
        };
        let uri = announced.filter(|uri| !uri.is_empty());
        let uri = uri.or_else(|| config.get(PROVIDER).or_else(|| config.get(OLD_PROVIDER)));
        let uri = uri.unwrap_or_default();
        let servers = servers(&uri).ok_or_else(|| {
            let message = format!(
                "the key provider {uri:?} is not a KMS; set {PROVIDER} to kms://https@HOST:PORT/kms"
            );
            Error::new(ErrorKind::Config, message)
        })?;
        Ok(Provider { uri, servers })
    }
}

/// The hosts share the port and the path.
fn servers(uri: &str) -> Option<Vec<Url>> {
    let (scheme, rest) = uri.split_once('@')?;
    let protocol = match scheme.to_ascii_lowercase().as_str() {
        "kms://http" => "http",
        "kms://https" => "https",
        _ => return None,
    };
    let (hosts, tail) = rest.split_at(rest.find([':', '/']).unwrap_or(rest.len()));
    let server = |host: &str| match host.trim() {
        "" => None,
        host => Url::parse(&format!("{protocol}://{host}{tail}")).ok(),
    };
    hosts.split(';').map(server).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_is_a_server() {
        let found = servers("KMS://HTTPS@a.example; B.example:9600/kms").unwrap();
        let found: Vec<_> = found.iter().map(Url::as_str).collect();
        assert_eq!(
            found,
            ["https://a.example:9600/kms", "https://b.example:9600/kms"]
        );
        assert_eq!(
            servers("kms://http@a/kms").unwrap()[0].as_str(),
            "http://a/kms"
        );
    }

    #[test]
    fn other_providers_are_refused() {
        for uri in [
            "",
            "jceks://file@/keys",
            "kms://http@/kms",
            "kms://http@a:x/kms",
        ] {
            assert!(servers(uri).is_none(), "{uri}");
        }
        crate::hdfs::fuzz::each_mutation(b"kms://https@a;b:9600/kms", |bytes| {
            let found = servers(&String::from_utf8_lossy(bytes)).unwrap_or_default();
            assert!(found.iter().all(|url| url.scheme().starts_with("http")));
        });
    }
}
