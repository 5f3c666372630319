//! Where a keyspace's keys may be shown.

use crate::label::Label;
use crate::sync::Once;

pub(crate) struct KeyPrivacy {
    may_be_logged: bool,
    /// Set by a layer whose keys are credentials. They are then shown nowhere.
    are_secret: Once,
}

impl KeyPrivacy {
    pub(crate) fn new(may_be_logged: bool) -> Self {
        Self { may_be_logged, are_secret: Once::default() }
    }

    pub(crate) fn keep_secret(&self) {
        self.are_secret.first();
    }

    #[inline]
    pub(crate) fn for_report<'k>(&self, key: &'k [u8]) -> Option<&'k [u8]> {
        (!self.are_secret.has_happened()).then_some(key)
    }

    pub(crate) fn for_log(&self, key: &[u8]) -> Option<String> {
        if !self.may_be_logged {
            return None;
        }
        Some(Label::new(self.for_report(key)?).to_string())
    }

    /// Takes secret keys out of an error that may quote them.
    pub(crate) fn redact(&self, mut error: String, keys: &[&[u8]]) -> String {
        if self.are_secret.has_happened() {
            for key in keys.iter().filter(|key| !key.is_empty()) {
                error = error.replace(&*String::from_utf8_lossy(key), "***");
            }
        }
        error
    }
}
