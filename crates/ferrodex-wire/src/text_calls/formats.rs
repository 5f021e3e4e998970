//! The markup in which each family of models writes its calls. To add a family, add a row.
//!
//! In a pattern, `~` stands for any white space or none, and `|` for one or two of the bars in [`BARS`].

pub(super) const BARS: [char; 3] = ['|', '｜', '‖'];

pub(super) const THINK_OPEN: &str = "<think>";
pub(super) const THINK_CLOSE: &str = "</think>";

/// The tokens with which chat templates end a turn.
pub(super) const CONTROL_TOKENS: &[&str] = &[
    "<|im_end|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<|observation|>",
    "<|end▁of▁sentence|>",
    "<end_of_turn>",
];

pub(super) struct CallFormat {
    /// The spellings of the tags around one or more calls. The opening tag, the closing one or both may be missing.
    pub(super) wrapper_open: &'static [&'static str],
    pub(super) wrapper_close: &'static [&'static str],
    /// Without its opening wrapper, this markup could be ordinary XML.
    pub(super) needs_wrapper: bool,
    pub(super) open: &'static str,
    pub(super) body: Body,
    pub(super) close: &'static str,
}

/// What is between the tags of one call.
pub(super) enum Body {
    /// `{"name": …, "arguments": {…}}`, or an array of those.
    JsonWithName,
    /// The name, `name_end`, and the arguments as JSON.
    Json { name_end: &'static str },
    /// The name, `name_end`, and a pair of tags for each argument.
    Tagged { name_end: &'static str, tags: ArgumentTags },
}

pub(super) struct ArgumentTags {
    pub(super) open: &'static str,
    /// What is between the key and a value that is raw text.
    pub(super) before_text: &'static [&'static str],
    /// What is between the key and a value that is JSON.
    pub(super) before_json: &'static [&'static str],
    pub(super) close: &'static str,
    /// One line break at each end of a value belongs to the markup.
    pub(super) has_own_lines: bool,
}

pub(super) const FORMATS: &[CallFormat] = &[
    // Qwen3-Coder and later.
    CallFormat {
        wrapper_open: &["<tool_call>"],
        wrapper_close: &["</tool_call>"],
        needs_wrapper: false,
        open: "<function=",
        body: Body::Tagged {
            name_end: ">",
            tags: ArgumentTags {
                open: "<parameter=",
                before_text: &[">"],
                before_json: &[],
                close: "</parameter>",
                has_own_lines: true,
            },
        },
        close: "</function>",
    },
    // Earlier Qwen, Hermes and SmolLM.
    CallFormat {
        wrapper_open: &[],
        wrapper_close: &[],
        needs_wrapper: false,
        open: "<tool_call>~",
        body: Body::JsonWithName,
        close: "</tool_call>",
    },
    // GLM.
    CallFormat {
        wrapper_open: &[],
        wrapper_close: &[],
        needs_wrapper: false,
        open: "<tool_call>~",
        body: Body::Tagged {
            name_end: "",
            tags: ArgumentTags {
                open: "<arg_key>",
                before_text: &["</arg_key>~<arg_value>"],
                before_json: &[],
                close: "</arg_value>",
                has_own_lines: false,
            },
        },
        close: "</tool_call>",
    },
    // DeepSeek V3.2 and V4.
    CallFormat {
        wrapper_open: &["<|DSML|tool_calls>", "<|DSML|function_calls>"],
        wrapper_close: &["</|DSML|tool_calls>", "</|DSML|function_calls>"],
        needs_wrapper: false,
        open: "<|DSML|invoke name=\"",
        body: Body::Tagged {
            name_end: "\">",
            tags: ArgumentTags {
                open: "<|DSML|parameter name=\"",
                before_text: &["\" string=\"true\">", "\">"],
                before_json: &["\" string=\"false\">"],
                close: "</|DSML|parameter>",
                has_own_lines: false,
            },
        },
        close: "</|DSML|invoke>",
    },
    // MiniMax M2.
    CallFormat {
        wrapper_open: &["<minimax:tool_call>"],
        wrapper_close: &["</minimax:tool_call>"],
        needs_wrapper: true,
        open: "<invoke name=\"",
        body: Body::Tagged {
            name_end: "\">",
            tags: ArgumentTags {
                open: "<parameter name=\"",
                before_text: &["\">"],
                before_json: &[],
                close: "</parameter>",
                has_own_lines: false,
            },
        },
        close: "</invoke>",
    },
    // Kimi K2.
    CallFormat {
        wrapper_open: &["<|tool_calls_section_begin|>"],
        wrapper_close: &["<|tool_calls_section_end|>"],
        needs_wrapper: false,
        open: "<|tool_call_begin|>~",
        body: Body::Json { name_end: "~<|tool_call_argument_begin|>~" },
        close: "<|tool_call_end|>",
    },
];
