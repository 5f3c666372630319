//! The manual is read as Markdown files and as API documentation, and its links must work in both.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const ON_DOCS_RS: &str = "https://docs.rs/tower-miss-guard/latest/tower_miss_guard/manual/";

fn read(path: impl AsRef<Path>) -> String {
    let path: PathBuf = Path::new(ROOT).join(path);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The text outside code blocks.
fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// What stands between each `open` and the next `close`.
fn between<'a>(text: &'a str, open: &str, close: char) -> Vec<&'a str> {
    text.split(open).skip(1).filter_map(|rest| Some(rest.split_once(close)?.0)).collect()
}

fn target_of<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(&format!("[{label}]: ")))
}

fn assert_leads_somewhere(folder: &Path, target: &str) {
    let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
    assert!(folder.join(file).is_file(), "{target} is no file");
    if anchor.is_empty() {
        return;
    }
    let anchor_of = |heading: &str| -> String {
        let words: String = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.chars().filter(|&letter| letter.is_alphanumeric() || "-_".contains(letter)).collect()
    };
    let page: String = prose(&read(folder.join(file)));
    let mut headings = page.lines().filter(|line| line.starts_with('#'));
    assert!(headings.any(|heading| anchor_of(heading) == anchor), "{target} has no such heading");
}

#[test]
fn each_page_is_in_the_api_documentation_and_its_links_work_in_both_places() {
    let modules: String = read("src/manual/mod.rs");
    let rustdoc_links: String = read("src/manual/links.md");
    let files =
        fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|file| file.unwrap().path());
    let pages = files.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    for path in pages.chain([Path::new(ROOT).join("CHANGELOG.md")]) {
        let name: &str = path.file_name().unwrap().to_str().unwrap();
        let folder: &Path = path.parent().unwrap();
        let page: String = prose(&read(&path));
        assert!(modules.contains(name), "{name} is not in the API documentation");
        for target in between(&page, "](", ')') {
            if target.starts_with('#') {
                assert_leads_somewhere(folder, &format!("{name}{target}"));
            } else {
                assert!(target.starts_with("https://"), "{name}: write [text][{target}]");
            }
        }
        for label in between(&page, "][", ']') {
            let target: Option<&str> = target_of(&page, label);
            assert_leads_somewhere(
                folder,
                target.unwrap_or_else(|| panic!("{name} lacks [{label}]")),
            );
            assert!(target_of(&rustdoc_links, label).is_some(), "links.md lacks [{label}]");
        }
    }
}

#[test]
fn the_readme_has_no_relative_link_since_it_is_also_the_page_on_crates_io() {
    let readme: String = prose(&read("README.md"));
    assert!(between(&readme, "](", ')').iter().all(|target| target.starts_with("https://")));
    let targets: Vec<&str> = between(&readme, "]: ", '\n');
    assert!(targets.len() > 10);
    for target in targets {
        let page: &str = target.strip_prefix(ON_DOCS_RS).expect("a page of the manual");
        let file: String = page.replace("/index.html", ".md").replace('_', "-");
        assert_leads_somewhere(
            &Path::new(ROOT).join("docs"),
            &file.replace("changelog", "../CHANGELOG"),
        );
    }
}
