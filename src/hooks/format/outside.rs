use std::path::Path;
pub fn format(_: &crate::machine::Machine, _: &str, _: Vec<String>, _: &Path, _: &[u8]) -> anyhow::Result<Vec<u8>> {
    anyhow::bail!("an outside formatter needs a jail, which this build cannot make")
}
