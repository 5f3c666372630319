//! The manual. Start with the [guide], whose glossary defines the terms that all pages use.

// The pages are also read as plain Markdown, so each ends with its own relative link targets. The first
// target for a label wins, so those in `links.md` replace them here.
macro_rules! pages {
    ($($name:ident = $path:literal, $summary:literal;)*) => {$(
        #[doc = $summary]
        #[doc = ""]
        #[doc = include_str!("links.md")]
        #[doc = include_str!(concat!("../../", $path))]
        pub mod $name {}
    )*};
}

pages! {
    guide = "docs/guide.md", "What most apps need: tables, APIs, tokens, callers, rolling out and testing.";
    services = "docs/services.md", "Guards for hyper, tonic and plain tower services.";
    limit = "docs/limit.md", "Who waits, who is refused, and which floods are not stopped.";
    tables = "docs/tables.md", "What `for_table` does, and what it needs of the database.";
    confirm = "docs/confirm.md", "Writing a confirm query for another store, and when it is trusted.";
    filters = "docs/filters.md", "Scans, rebuilds and snapshots.";
    negative_cache = "docs/negative-cache.md", "Which 404s are replayed, to whom, and for how long.";
    announcing = "docs/announcing.md", "Rejecting with no query, if every writer reports its keys.";
    instances = "docs/instances.md", "Sharing announced keys between instances, through Redis.";
    operations = "docs/operations.md", "The report, the alarm, the status page, metrics and alerts.";
    replay = "docs/replay.md", "What the crate would have saved on your own access log.";
    performance = "docs/performance.md", "Measured figures, and sizing.";
    formats = "docs/formats.md", "The bytes of keys, snapshots and feed messages.";
    architecture = "docs/architecture.md", "The module map, for those who change the crate.";
    changelog = "CHANGELOG.md", "Each break, with its upgrade step.";
}

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
mod readme {}
