//! Bedrock's Converse protocol, which serves most of its text models.

mod upstream;

pub(crate) use upstream::decode::decoder;
pub(crate) use upstream::encode::encode;
