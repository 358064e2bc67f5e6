use core::fmt;

/// Writes one row a line, names to the left and values aligned to the right.
pub(crate) fn write_table(
    f: &mut fmt::Formatter<'_>,
    rows: impl Iterator<Item = (&'static str, u64)> + Clone,
) -> fmt::Result {
    let name_width = rows.clone().map(|(name, _)| name.len()).max().unwrap_or(0);
    let largest = rows.clone().map(|(_, value)| value).max().unwrap_or(0);
    let value_width = largest.checked_ilog10().unwrap_or(0) as usize + 1;
    for (index, (name, value)) in rows.enumerate() {
        let separator = if index == 0 { "" } else { "\n" };
        write!(f, "{separator}{name:name_width$}  {value:value_width$}")?;
    }
    Ok(())
}
