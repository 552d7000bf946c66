//! Names that nobody can guess.

use anyhow::{Result, anyhow};

/// Random hexadecimal digits, fit for a secret.
pub fn hex(digits: usize) -> Result<String> {
    let mut bytes = vec![0u8; digits];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("the system gave no random numbers: {error}"))?;
    Ok(bytes.iter().map(|byte| char::from(b"0123456789abcdef"[usize::from(byte & 15)])).collect())
}
