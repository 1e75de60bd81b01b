//! The DataNode side of the client: reading and writing the contents of files.
