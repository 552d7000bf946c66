//! Short digests that tell whether an input is still the same.

use ring::digest::{Context, SHA256};

pub struct Digest(Context);

impl Digest {
    pub fn new() -> Digest {
        Digest(Context::new(&SHA256))
    }

    pub fn of(text: &str) -> String {
        let mut digest = Digest::new();
        digest.add(text);
        digest.hex()
    }

    pub fn add(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.update(bytes.as_ref());
    }

    pub fn hex(self) -> String {
        self.0.finish().as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
