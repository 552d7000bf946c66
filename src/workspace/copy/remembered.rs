//! Remembering which files are secret for longer than a copy lasts, so that a renamed one stays hidden.

use std::path::PathBuf;

use super::Copy;
use super::ledger::Remembered;
use crate::host::files::{create_private, write_atomic};

impl Copy {
    pub(super) fn recall_secrets(&mut self, file: Option<PathBuf>) {
        let bytes = file.as_ref().and_then(|file| std::fs::read(file).ok()).unwrap_or_default();
        self.learnt.file = file;
        let Ok(earlier) = postcard::from_bytes::<Remembered>(&bytes) else { return };
        let is_new = self.ledger.entries().is_empty();
        let secrets = &mut self.ledger.header.secrets;
        secrets.identities.extend(earlier.identities);
        secrets.renamed.extend(earlier.renamed.into_iter().filter(|(path, _)| is_new && path.is_file()));
    }

    /// After a failure the copy's own ledger still has them.
    pub(super) fn remember_secrets(&self) {
        let secrets = Remembered { searched: Default::default(), ..self.ledger.header.secrets.clone() };
        let file = self.learnt.file.as_ref().filter(|_| !secrets.identities.is_empty());
        let Some((file, bytes)) = file.zip(postcard::to_stdvec(&secrets).ok()) else { return };
        if std::fs::read(file).ok().as_ref() != Some(&bytes) {
            let _ = file.parent().map_or(Ok(()), create_private).and_then(|()| write_atomic(file, &bytes));
        }
    }
}
