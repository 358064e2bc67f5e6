//! Has `cargo test` compile the code in the README and the manual.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../", $path))]
            mod $name {}
        )*

        #[cfg(test)]
        const PAGES: &[&str] = &[$($path),*];
    };
}

pages! {
    readme: "README.md",
    architecture: "docs/architecture.md",
    broadcast: "docs/broadcast.md",
    c: "docs/c.md",
    choosing_operations: "docs/choosing-operations.md",
    compatibility: "docs/compatibility.md",
    connections: "docs/connections.md",
    datagrams: "docs/datagrams.md",
    device_memory: "docs/device-memory.md",
    glossary: "docs/glossary.md",
    hosts: "docs/hosts.md",
    layouts: "docs/layouts.md",
    mailboxes: "docs/mailboxes.md",
    performance: "docs/performance.md",
    queues: "docs/queues.md",
    resumable_links: "docs/resumable-links.md",
    robustness: "docs/robustness.md",
    rpc: "docs/rpc.md",
    rpc_memory: "docs/rpc-memory.md",
    safety: "docs/safety.md",
    security: "docs/security.md",
    simulated_hosts: "docs/simulated-hosts.md",
    simulator_command: "docs/simulator-command.md",
    simulator: "docs/simulator.md",
    testing: "docs/testing.md",
    tool: "docs/tool.md",
    troubleshooting: "docs/troubleshooting.md",
    tutorial: "docs/tutorial.md",
    wire_formats: "docs/wire-formats.md",
}

#[test]
fn no_page_and_no_code_block_is_left_out() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    for entry in root.join("docs").read_dir().unwrap() {
        let page = alloc::format!("docs/{}", entry.unwrap().file_name().display());
        assert!(!page.ends_with(".md") || PAGES.contains(&&*page), "add {page} to src/manual.rs");
    }
    for page in PAGES {
        let text = std::fs::read_to_string(root.join(page)).unwrap();
        let is_skipped =
            |line: &str| line.trim_start().starts_with("```") && line.contains("ignore");
        assert!(!text.lines().any(is_skipped), "{page} has code that is not compiled");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    use alloc::string::String;

    let anchor = |heading: &str| -> String {
        let is_kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        words.chars().filter(is_kept).collect::<String>().replace(' ', "-")
    };
    for page in PAGES {
        let page = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(page);
        let text = std::fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let found = std::fs::read_to_string(target).is_ok_and(|text| {
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                heading.is_empty() || headings.any(|line| anchor(line) == heading)
            });
            assert!(found, "{} links to {link}, which is not there", page.display());
        }
    }
}
