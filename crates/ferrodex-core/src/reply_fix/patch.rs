//! Fixes the lines of a patch that are not content. A line of content starts with `+`, `-`, a space or `@@`.

const BEGIN: &str = "*** Begin Patch";
const END: &str = "*** End Patch";
const HEADERS: [&str; 7] =
    [BEGIN, END, "*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: ", "*** End of File"];

/// Returns `None` if there is nothing to fix. A missing last line is not added, since the patch may have been cut off.
pub(super) fn fixed(patch: &str) -> Option<String> {
    let all: Vec<&str> = patch.trim().split('\n').collect();
    let mut lines: Vec<&str> = all.iter().copied().map(without_closing_stars).collect();
    let is_no_part = |line: &&str| !line.starts_with(['+', '-', ' ', '@']) && !is_header(line);
    if let Some(end) = lines.iter().position(|line| line.trim_end() == END)
        && lines[end + 1..].iter().all(|line| is_no_part(line) || line.trim_end() == END)
    {
        lines.truncate(end + 1);
    }
    if let Some(begin) = lines.iter().position(|line| line.trim_end() == BEGIN)
        && lines[..begin].iter().all(is_no_part)
    {
        lines.drain(..begin);
    }
    (lines != all).then(|| lines.join("\n"))
}

fn is_header(line: &str) -> bool {
    HEADERS.iter().any(|header| line.starts_with(header))
}

fn without_closing_stars(line: &str) -> &str {
    line.trim_end().strip_suffix(" ***").filter(|rest| is_header(rest)).map_or(line, str::trim_end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_envelope_is_changed() {
        let content = "@@\n *** End Patch ***\n+*** Add File: b ***\n-x ***";
        let right = format!("{BEGIN}\n*** Update File: a\n{content}\n{END}");
        let wrong = format!("```\n{BEGIN} ***\n*** Update File: a ***\n{content}\n{END} ***\n```\nDone.");
        assert_eq!(fixed(&wrong), Some(right.clone()));
        for unchanged in [format!("{right}\n"), format!("{right}\n+more"), format!("{BEGIN}\n*** Add File: a\n+cut")] {
            assert_eq!(fixed(&unchanged), None);
        }
    }
}
