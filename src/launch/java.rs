//! A trust store for Java, which reads no PEM file. The format is JKS, version 2.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use crate::net::certificate_blocks;

const MAGIC: u32 = 0xfeed_feed;
const TRUSTED_CERTIFICATE: u32 = 2;
/// Java checks the store against its password, if it is given one. This is the one that every JDK's own store has.
const PASSWORD: &str = "changeit";
const SALT: &[u8] = b"Mighty Aphrodite";

fn counted(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

pub fn trust_store(pem: &str) -> Vec<u8> {
    let decode = |block: &str| BASE64.decode(String::from_iter(block.split_whitespace())).ok();
    let certificates = Vec::from_iter(certificate_blocks(pem).filter_map(decode));
    let mut store = [MAGIC, 2, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (index, der) in certificates.iter().enumerate() {
        let (alias, date) = (counted(&index.to_string()), [0; 8]);
        let length = (der.len() as u32).to_be_bytes();
        store.extend([&TRUSTED_CERTIFICATE.to_be_bytes()[..], &alias, &date, &counted("X.509"), &length, der].concat());
    }
    let password = Vec::from_iter(PASSWORD.encode_utf16().flat_map(u16::to_be_bytes));
    let check = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password, SALT, &store].concat());
    [&store, check.as_ref()].concat()
}
