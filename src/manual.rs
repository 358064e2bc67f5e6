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
    choosing_operations: "docs/choosing-operations.md",
    compatibility: "docs/compatibility.md",
    connections: "docs/connections.md",
    hosts: "docs/hosts.md",
    layouts: "docs/layouts.md",
    mailboxes: "docs/mailboxes.md",
    performance: "docs/performance.md",
    queues: "docs/queues.md",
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
