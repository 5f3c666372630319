//! Compiles the Rust blocks of the README and the manual as doctests.

macro_rules! pages {
    ($($name:ident = $path:literal,)*) => {$(
        #[doc = include_str!($path)]
        mod $name {}
    )*};
}

pages! {
    readme = "../README.md",
    changelog = "../CHANGELOG.md",
    announcing = "../docs/announcing.md",
    confirm = "../docs/confirm.md",
    filters = "../docs/filters.md",
    guide = "../docs/guide.md",
    instances = "../docs/instances.md",
    negative_cache = "../docs/negative-cache.md",
    services = "../docs/services.md",
    tables = "../docs/tables.md",
}
