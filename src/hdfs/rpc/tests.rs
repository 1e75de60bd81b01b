//! Tests of RPC against servers that misbehave.
