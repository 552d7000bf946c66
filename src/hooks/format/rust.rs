//! A Rust file's edition, which rustfmt must be told because it does not read `Cargo.toml`.

use std::path::Path;

use toml::de::{DeTable, DeValue};

/// The edition of the package that holds `file`.
pub fn edition(file: &Path) -> String {
    let manifests = file.ancestors().skip(1).filter_map(|folder| super::read(&folder.join("Cargo.toml")).ok());
    for manifest in manifests {
        let Some(table) = str::from_utf8(&manifest).ok().and_then(|text| DeTable::parse(text).ok()) else { continue };
        let manifest = DeValue::Table(table.into_inner());
        let find = |keys: &[&str]| keys.iter().try_fold(&manifest, |value, key| Some(value.get(*key)?.get_ref()));
        let own = find(&["package", "edition"]);
        if own.is_none() && find(&["package"]).is_some() {
            return "2015".into();
        }
        if let Some(edition) =
            own.and_then(DeValue::as_str).or_else(|| find(&["workspace", "package", "edition"])?.as_str())
        {
            return edition.into();
        }
    }
    "2021".into()
}
