//! Lists the types of a request's extensions. Their `Debug` text is the only way to do so.

use std::any::type_name;
use std::fmt::{self, Debug, Write};
use std::net::SocketAddr;
use std::sync::LazyLock;

use http::Extensions;

/// Stands for all the extensions, if a release of `http` no longer prints their names as expected.
const UNLISTED: &str = "(extensions that cannot be listed)";

static IS_FORMAT_KNOWN: LazyLock<bool> = LazyLock::new(|| lists_probe(&probe()));

pub(super) fn for_each_type_name(extensions: &Extensions, each: impl FnMut(&str)) {
    if !extensions.is_empty() {
        list(extensions, *IS_FORMAT_KNOWN, each);
    }
}

/// Whether an extension may have been added by a router of any release of axum.
pub(super) fn may_be_from_router(name: &str) -> bool {
    const ROUTER_TYPES: [&str; 3] = ["::OriginalUri", "::UrlParams", "::NestedPath"];
    name == UNLISTED
        || name.starts_with("axum::") && ROUTER_TYPES.iter().any(|end| name.ends_with(end))
}

fn list(extensions: &dyn Debug, is_format_known: bool, mut each: impl FnMut(&str)) {
    if !is_format_known {
        return each(UNLISTED);
    }
    let mut names = Pieces(|piece: &str| {
        if !matches!(piece, "{" | ", " | "}" | "") {
            each(piece);
        }
    });
    let _infallible: fmt::Result = write!(names, "{extensions:?}");
}

/// Extensions of known types, on which the format is tried.
fn probe() -> Extensions {
    let mut probe: Extensions = Extensions::new();
    probe.insert(None::<SocketAddr>);
    probe.insert(String::new());
    probe
}

/// Whether this text of the [`probe`] reads as exactly the names of its types.
fn lists_probe(text: &dyn Debug) -> bool {
    let mut expected: [&str; 2] = [type_name::<Option<SocketAddr>>(), type_name::<String>()];
    let mut names: Vec<String> = Vec::new();
    list(text, true, |name| names.push(name.to_owned()));
    expected.sort_unstable();
    names.sort_unstable();
    names == expected
}

/// Hands on each piece of formatted text, with no allocation.
struct Pieces<F>(F);

impl<F: FnMut(&str)> Write for Pieces<F> {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        self.0(piece);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn this_release_of_http_prints_the_names_of_extensions_as_expected() {
        assert!(*IS_FORMAT_KNOWN, "{:?}", probe());
    }

    #[test]
    fn any_other_text_is_noticed() {
        let names: [&str; 2] = [type_name::<Option<SocketAddr>>(), type_name::<String>()];
        assert!(!lists_probe(&format_args!("Extensions")));
        assert!(!lists_probe(&format_args!("{{}}")));
        assert!(!lists_probe(&BTreeSet::from(names)), "names in quotes");
        assert!(!lists_probe(&format_args!("Extensions {:?}", probe())));
    }

    #[test]
    fn extensions_in_an_unknown_format_are_taken_to_come_from_a_router() {
        for is_format_known in [true, false] {
            let mut is_routed: bool = false;
            list(&probe(), is_format_known, |name| is_routed |= may_be_from_router(name));
            assert_eq!(is_routed, !is_format_known);
        }
    }
}
