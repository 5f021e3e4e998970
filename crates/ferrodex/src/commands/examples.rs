//! The examples at the end of each command's `--help`.

use clap::Command;

/// The words that name each command, and its examples without `ferrodex`.
const EXAMPLES: &[(&str, &[&str])] = &[
    ("", &["init", "start --detach", "codex -m deepseek/deepseek-chat"]),
    ("start", &["start --detach", "start --only codex"]),
    ("serve", &["serve --port 10200"]),
    ("codex", &["codex -m deepseek/deepseek-chat"]),
    ("claude", &["claude --model deepseek/deepseek-chat"]),
    ("opencode", &["opencode -m deepseek/deepseek-chat"]),
    ("gemini", &["gemini -m deepseek/deepseek-chat"]),
    ("pi", &["pi --model deepseek/deepseek-chat"]),
    ("aider", &["aider --model deepseek/deepseek-chat"]),
    ("export", &["export zed", "export cline --write", "export cline --undo"]),
    ("connect", &["connect https://gateway.example.com"]),
    ("disconnect", &["disconnect"]),
    ("init", &["init", "init --provider deepseek --api-key -"]),
    ("import", &["import --dry-run"]),
    ("provider", &["provider add deepseek", "provider test"]),
    ("provider list", &["provider list --json"]),
    ("provider show", &["provider show deepseek"]),
    ("provider add", &["provider add deepseek", "provider add work --base-url https://llm.example.com/v1 --api-key -"]),
    ("provider edit", &["provider edit work --api-key -", "provider edit work --enabled off"]),
    ("provider remove", &["provider remove work"]),
    ("provider test", &["provider test deepseek"]),
    ("provider set-default", &["provider set-default ollama"]),
    ("provider selected", &["provider selected openrouter --set 'qwen/*,z-ai/glm-4.6'"]),
    ("provider add-key", &["provider add-key deepseek --label spare"]),
    ("provider keys", &["provider keys deepseek"]),
    ("provider replace-key", &["provider replace-key deepseek spare"]),
    ("provider remove-key", &["provider remove-key deepseek spare"]),
    ("provider presets", &["provider presets"]),
    ("provider balance", &["provider balance openrouter"]),
    ("account", &["account add work"]),
    ("account list", &["account list"]),
    ("account add", &["account add work", "account add home --device-auth"]),
    ("account use", &["account use work"]),
    ("account remove", &["account remove work"]),
    ("route", &["route gpt-5.5 --kind subagent", "route combo/main --tokens 150000 --project /src/acme"]),
    ("why", &["why", "why 6f037b1f --json"]),
    ("capture", &["capture --next 3", "capture --thread 6f037b1f"]),
    ("capture list", &["capture list"]),
    ("capture show", &["capture show"]),
    ("capture replay", &["capture replay bug-report.json"]),
    ("capture stop", &["capture stop"]),
    ("capture clear", &["capture clear"]),
    ("models", &["models list --provider deepseek"]),
    ("models list", &["models list --all"]),
    ("models live", &["models live --provider ollama"]),
    ("models enable", &["models enable deepseek/deepseek-reasoner"]),
    ("models disable", &["models disable 'openrouter/*:free'"]),
    ("models add", &["models add work qwen3-coder --context-window 262144"]),
    ("models remove", &["models remove work/qwen3-coder"]),
    ("models set-price", &["models set-price work/qwen3-coder --input 0.3 --output 1.2"]),
    ("alias", &["alias set deepseek/deepseek-chat ds"]),
    ("alias list", &["alias list"]),
    ("alias set", &["alias set deepseek/deepseek-chat ds", "alias set openrouter or"]),
    ("alias remove", &["alias remove ds"]),
    ("combo", &["combo set main --targets deepseek/deepseek-chat,ollama/qwen3"]),
    ("combo list", &["combo list"]),
    ("combo show", &["combo show main"]),
    ("combo set", &["combo set main --targets deepseek/deepseek-chat,ollama/qwen3"]),
    ("combo remove", &["combo remove main"]),
    ("config", &["config edit", "config set port 10200"]),
    ("config show", &["config show"]),
    ("config get", &["config get providers.work.baseUrl"]),
    ("config set", &["config set port 10200"]),
    ("config unset", &["config unset port"]),
    ("config edit", &["config edit"]),
    ("config validate", &["config validate new-config.json"]),
    ("config export", &["config export backup.json"]),
    ("config import", &["config import backup.json"]),
    ("config path", &["config path"]),
    ("config schema", &["config schema"]),
    ("doctor", &["doctor --offline"]),
    ("stop", &["stop", "stop --now"]),
    ("restart", &["restart"]),
    ("restore", &["restore"]),
    ("status", &["status --json"]),
    ("health", &["health --port 10100"]),
    ("ready", &["ready --wait --timeout 10"]),
    ("dashboard", &["dashboard --no-open"]),
    ("logs", &["logs --failed --since today", "logs --thread 6f037b1f"]),
    ("usage", &["usage --by project --since 7d", "usage --by day,model --csv"]),
    ("cooldown", &["cooldown end deepseek"]),
    ("cooldown end", &["cooldown end", "cooldown end deepseek"]),
    ("thread", &["thread reset 6f037b1f"]),
    ("thread reset", &["thread reset 6f037b1f"]),
    ("key", &["key create laptop"]),
    ("key create", &["key create laptop"]),
    ("key list", &["key list"]),
    ("key edit", &["key edit laptop --rpm 60"]),
    ("key revoke", &["key revoke laptop"]),
    ("custody", &["custody show"]),
    ("custody show", &["custody show 6f037b1f"]),
    ("custody forget", &["custody forget 6f037b1f"]),
    ("quirks", &["quirks list"]),
    ("quirks list", &["quirks list"]),
    ("quirks forget", &["quirks forget"]),
    ("repair", &["repair --all", "repair 6f037b1f --write"]),
    ("service", &["service install --save-keys"]),
    ("service install", &["service install --save-keys"]),
    ("service status", &["service status"]),
    ("service uninstall", &["service uninstall"]),
    ("completions", &["completions bash"]),
    ("man", &["man --out ~/.local/share/man/man1"]),
];

/// Adds the examples to `command`, which `path` names, and to all its subcommands.
pub(super) fn add(command: Command, path: &str) -> Command {
    let command = command.mut_subcommands(|subcommand| {
        let path = format!("{path} {}", subcommand.get_name());
        add(subcommand, path.trim_start())
    });
    let Some((_, examples)) = EXAMPLES.iter().find(|(name, _)| *name == path) else { return command };
    let heading = if examples.len() == 1 { "Example" } else { "Examples" };
    let lines: String = examples.iter().map(|example| format!("\n  ferrodex {example}")).collect();
    command.after_help(format!("{heading}:{lines}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::definition;

    #[test]
    fn every_example_is_a_valid_use_of_its_command() {
        for (path, examples) in EXAMPLES {
            for example in *examples {
                assert!(example.starts_with(path), "{example}");
                let words = ["ferrodex"].into_iter().chain(example.split(' ').map(|word| word.trim_matches('\'')));
                definition().try_get_matches_from(words).unwrap_or_else(|error| panic!("{example}: {error}"));
            }
        }
    }

    #[test]
    fn every_command_has_an_example_and_every_argument_a_description() {
        let mut commands = vec![definition()];
        while let Some(command) = commands.pop() {
            assert!(command.get_after_help().is_some(), "{}", command.get_name());
            for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
                assert!(argument.get_help().is_some(), "{} {}", command.get_name(), argument.get_id());
            }
            commands.extend(command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()).cloned());
        }
    }
}
