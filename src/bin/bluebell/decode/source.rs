//! Tells apart the processes and hosts whose lines are mixed in one log.

const MAX_PREFIX: usize = 256;
/// Words that differ between the lines of one dump.
const IGNORED_WORDS: [&str; 21] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec", "mon",
    "tue", "wed", "thu", "fri", "sat", "sun", "cqe", "dump",
];

/// A line's prefix without its times and counters: what is left names the host, process or MPI rank.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Source(String);

impl Source {
    pub fn of(prefix: &str) -> Self {
        let prefix = &prefix[..prefix.len().min(MAX_PREFIX)];
        let unnumbered = without_line_number(prefix);
        let prefix = unnumbered.as_deref().unwrap_or(prefix);
        let mut names = String::new();
        let mut position = 0;
        let mut in_date = false;
        while let Some(skipped) = prefix[position..].find(|c: char| c.is_ascii_alphanumeric()) {
            let (before, rest) = prefix.split_at(position + skipped);
            let is_word = rest.starts_with(|c: char| c.is_ascii_alphabetic());
            let (token, after) =
                rest.split_at(if is_word { word_len(rest) } else { number_len(rest) });
            let keep = if is_word {
                !IGNORED_WORDS.contains(&token)
            } else {
                !in_date && is_name(before, token, after)
            };
            if keep {
                names.push_str(token);
                names.push(' ');
            }
            in_date = is_word && !keep;
            position = before.len() + token.len();
        }
        Self(names)
    }

    /// Whether a header's line could come from this source. Its prefix runs on into the driver's own words.
    pub fn printed(&self, header: &Self) -> bool {
        header.0.starts_with(&self.0)
    }

    /// Whether the two differ only as when output is glued to one line, or a paste starts in mid-line.
    pub fn resembles(&self, other: &Self) -> bool {
        let (short, long) =
            if self.0.len() < other.0.len() { (&self.0, &other.0) } else { (&other.0, &self.0) };
        long.starts_with(short) || long.strip_suffix(short).is_some_and(|rest| rest.ends_with(' '))
    }
}

/// Takes out the number in the `12:` or `FILE-13-` with which `grep -n` starts a line, if there is one.
fn without_line_number(prefix: &str) -> Option<String> {
    let mut separators = prefix.split(' ').next()?.match_indices([':', '-']);
    separators.find_map(|(at, separator)| {
        let rest = &prefix[at + 1..];
        let before = prefix[..at].trim_end_matches(|c: char| c.is_ascii_digit());
        let file = if before.is_empty() { before } else { before.strip_suffix(separator)? };
        let is_number = before.len() < at && !prefix[before.len()..].starts_with('0');
        let is_rank = separator == ":" && rest.starts_with(' ');
        // A host's name can hold `-13-` too.
        let is_file = file.starts_with('/') || file.rsplit('/').next()?.contains('.');
        (is_number && !is_rank && (file.is_empty() || is_file)).then(|| format!("{file} {rest}"))
    })
}

fn word_len(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_alphabetic).count()
}

/// The length of a number, with the punctuation inside a time, a date, an address or a rank.
fn number_len(text: &str) -> usize {
    let end =
        text.bytes().take_while(|byte| byte.is_ascii_digit() || b":.,-/+".contains(byte)).count();
    text[..end].trim_end_matches(|c: char| !c.is_ascii_digit()).len()
}

/// Whether a number names something, as in `node7`, `[1,7]`, `7: ` or `10.0.0.7`, and is no time or counter.
fn is_name(before: &str, number: &str, after: &str) -> bool {
    let is_address = number.matches('.').count() == 3;
    let is_small = number.len() <= 9 && !number.contains([':', '.', '/', '+']);
    let is_attached = before.ends_with(|c: char| c.is_ascii_alphabetic() || "[-_=@".contains(c));
    is_address || is_small && (is_attached || after.starts_with(": "))
}
