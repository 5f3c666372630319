//! Which rows there are.

use std::fmt;

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Interface {
    /// An axum route's guard, over HTTP/1.1 on loopback.
    Axum,
    /// `by_url` around an axum router, over HTTP/1.1 on loopback.
    DropIn,
    /// `by_path` around a hyper service, over HTTP/1.1 on loopback.
    Hyper,
    /// A unary gRPC method, over HTTP/2 on loopback.
    Tonic,
    /// A `Service<K>`, with no socket.
    Plain,
    /// `Keyspace::find`, with no socket.
    Find,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum KeyType {
    Integer,
    Text,
    Uuid,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Case {
    /// Existing keys, with a filter and a confirm query, while nothing misses.
    Calm,
    /// The same, while another caller floods the keyspace with missing keys.
    Flood,
    /// Missing keys that the confirm query rejects.
    Confirm,
    /// Existing keys, with announced keys and no confirm query.
    Announced,
    /// Missing keys that the filter rejects, with announced keys.
    Rejection,
    /// Missing keys whose "not found" is replayed from the negative cache.
    Replay,
    /// Missing URLs that never repeat, whose 404s the drop-in stores.
    NewMiss,
    /// Existing keys, through a layer that does nothing: what axum charges for any layer.
    Empty,
    /// Existing keys, with no layer on either side: the error of the method.
    Bare,
}

#[derive(Clone, Copy)]
pub struct RowName {
    pub interface: Interface,
    pub key_type: KeyType,
    pub case: Case,
}

impl RowName {
    pub fn exists(&self) -> bool {
        let is_drop_in: bool = self.interface == Interface::DropIn;
        let is_integer: bool = self.key_type == KeyType::Integer;
        match self.case {
            Case::Calm | Case::Flood | Case::Replay => true,
            Case::Confirm | Case::Rejection => !is_drop_in,
            Case::Announced => !is_drop_in && is_integer,
            Case::NewMiss => is_drop_in,
            // Only a router wraps its layers. Elsewhere an empty layer compiles to nothing.
            Case::Empty => (is_drop_in || self.interface == Interface::Axum) && is_integer,
            Case::Bare => is_integer,
        }
    }
}

fn word(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().to_owned()
}

impl fmt::Display for RowName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} | {} | {}", word(self.interface), word(self.key_type), word(self.case))
    }
}
