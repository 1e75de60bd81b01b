//! The ways in which fuse-dfs names a cluster.

use super::Options;

impl Options {
    /// The URI that fuse-dfs's `server=` and `port=` make of the source.
    pub fn source(&self, source: Option<String>) -> Result<Option<String>, String> {
        let source = match (source, self.server.as_deref()) {
            (Some(_), Some(_)) => return Err("give either a URI or server=, not both".to_owned()),
            (source, None) => source,
            (None, Some("default")) => None,
            (None, Some(uri)) if uri.contains("://") => Some(root_of(uri)),
            (None, Some(host)) => Some(format!("hdfs://{host}")),
        };
        // To fuse-dfs, port 0 means that none was given.
        let Some(port) = self.port.filter(|port| *port != 0) else {
            return Ok(source);
        };
        let mut url = source
            .and_then(|text| url::Url::parse(&text).ok())
            .ok_or("port= needs a host: add server=HOST")?;
        if let Some(other) = url.port().filter(|other| *other != port) {
            return Err(format!("the URI has port {other}, but port= says {port}"));
        }
        url.set_port(Some(port))
            .map_err(|()| "port= needs a host: add server=HOST")?;
        Ok(Some(url.into()))
    }
}

/// What fuse-dfs mounts for a URI: `dfs` is `hdfs`, and the path is dropped.
pub fn root_of(uri: &str) -> String {
    let (scheme, rest) = uri.split_once("://").unwrap_or(("hdfs", uri));
    let is_dfs = scheme.eq_ignore_ascii_case("dfs");
    let scheme = if is_dfs { "hdfs" } else { scheme };
    match rest.split('/').next().unwrap_or_default() {
        "" => format!("{scheme}:///"),
        authority => format!("{scheme}://{authority}"),
    }
}

#[cfg(test)]
mod tests {
    use super::super::Unknown;
    use super::*;

    fn source(uri: Option<&str>, list: &str) -> Result<Option<String>, String> {
        let options = Options::default().read(&[list.to_owned()], Unknown::Refuse)?;
        options.source(uri.map(str::to_owned))
    }

    #[test]
    fn server_and_port_make_a_uri() {
        for (uri, list, expected) in [
            (None, "server=nn,port=9000", Some("hdfs://nn:9000")),
            (None, "server=prod,port=0", Some("hdfs://prod")),
            (None, "server=dfs://nn/x,port=9000", Some("hdfs://nn:9000")),
            (None, "server=default", None),
            (Some("hdfs://nn/x"), "port=9000", Some("hdfs://nn:9000/x")),
        ] {
            assert_eq!(source(uri, list).unwrap().as_deref(), expected, "{list}");
        }
    }

    #[test]
    fn contradictions_are_refused() {
        assert!(source(Some("hdfs://a"), "server=b").is_err());
        assert!(source(Some("hdfs://a:1"), "port=2").is_err());
        assert!(source(None, "port=2").is_err());
    }
}
