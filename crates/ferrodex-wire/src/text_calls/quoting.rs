//! Follows enough of Markdown to tell whether the text at some point is code or a quotation.

/// The shortest run of marks that opens a code fence.
const FENCE_LENGTH: usize = 3;
/// A line with this much indentation is a code block.
const CODE_INDENT: usize = 4;
const OPENING_MARKS: [char; 7] = ['"', '\'', '“', '‘', '«', '「', '('];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Context {
    Prose,
    /// In a code fence or inline code, which lasts until its closing marks.
    Code,
    /// After a quotation mark, or on a line that is indented or starts with `>`.
    Quotation,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Quoting {
    /// The marks that opened the current code.
    code: Option<Run>,
    /// The marks that were read last, which more may follow.
    run: Option<Run>,
    line: Line,
    previous: char,
}

/// Backticks or tildes in a row.
#[derive(Clone, Copy)]
struct Run {
    mark: char,
    length: usize,
    starts_line: bool,
    line_number: usize,
}

#[derive(Clone, Copy, Default)]
struct Line {
    number: usize,
    indent: usize,
    has_text: bool,
    is_block_quote: bool,
}

impl Quoting {
    pub(super) fn read(&mut self, text: &str) {
        for c in text.chars() {
            self.read_char(c);
        }
    }

    /// The context of a tag that comes next.
    pub(super) fn context_of_tag(mut self) -> Context {
        self.end_run('<');
        if self.code.is_some() {
            Context::Code
        } else if self.line.is_block_quote || self.line.indent >= CODE_INDENT || OPENING_MARKS.contains(&self.previous)
        {
            Context::Quotation
        } else {
            Context::Prose
        }
    }

    pub(super) fn follows_space(&self) -> bool {
        self.previous == ' '
    }

    fn read_char(&mut self, c: char) {
        if self.run.is_some_and(|run| run.mark != c) {
            self.end_run(c);
        }
        let starts_line = !self.line.has_text;
        match c {
            '`' | '~' => {
                let first = Run { mark: c, length: 0, starts_line, line_number: self.line.number };
                self.run.get_or_insert(first).length += 1;
            }
            '\n' => {
                // Inline code does not outlast its paragraph.
                self.code.take_if(|code| starts_line && code.length < FENCE_LENGTH);
                self.line = Line { number: self.line.number + 1, ..Line::default() };
            }
            ' ' if starts_line => self.line.indent += 1,
            '\t' if starts_line => self.line.indent += CODE_INDENT,
            '>' if starts_line => self.line.is_block_quote = true,
            _ => {}
        }
        self.line.has_text |= !c.is_whitespace();
        self.previous = c;
    }

    fn end_run(&mut self, next: char) {
        let Some(run) = self.run.take() else { return };
        let Some(code) = self.code else {
            let opens_code = run.mark == '`' || (run.length >= FENCE_LENGTH && run.starts_line);
            self.code = opens_code.then_some(run);
            return;
        };
        let is_inline = code.length < FENCE_LENGTH || code.line_number == run.line_number;
        let can_close = if is_inline {
            run.length == code.length
        } else {
            run.starts_line && run.length >= code.length && next.is_whitespace()
        };
        if run.mark == code.mark && can_close {
            self.code = None;
        }
    }
}
