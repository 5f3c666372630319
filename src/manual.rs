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
    axum = "../docs/axum.md",
    choosing = "../docs/choosing.md",
    configuration = "../docs/configuration.md",
    confirm = "../docs/confirm.md",
    filters = "../docs/filters.md",
    functions = "../docs/functions.md",
    hyper = "../docs/hyper.md",
    instances = "../docs/instances.md",
    negative_cache = "../docs/negative-cache.md",
    operations = "../docs/operations.md",
    recipes = "../docs/recipes.md",
    tables = "../docs/tables.md",
    tonic = "../docs/tonic.md",
}
