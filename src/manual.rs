//! Compiles the Rust blocks of the README and the manual as doctests.

macro_rules! pages {
    ($($name:ident = $path:literal,)*) => {$(
        #[doc = include_str!($path)]
        mod $name {}
    )*};
}

pages! {
    readme = "../README.md",
    axum = "../docs/axum.md",
    choosing = "../docs/choosing.md",
    configuration = "../docs/configuration.md",
    filters = "../docs/filters.md",
    hyper = "../docs/hyper.md",
    instances = "../docs/instances.md",
    operations = "../docs/operations.md",
    tonic = "../docs/tonic.md",
}
