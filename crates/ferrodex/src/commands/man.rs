//! `ferrodex man` prints the manual page, or writes one for every command.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::definition;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Write a page for every command to this folder, such as ~/.local/share/man/man1
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    if let Some(folder) = &args.out {
        std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(definition(), folder))
            .with_context(|| format!("cannot write the pages to {}", folder.display()))?;
    } else {
        let mut page = Vec::new();
        clap_mangen::Man::new(definition()).render(&mut page)?;
        terminal::print_raw(&page)?;
    }
    Ok(ExitCode::SUCCESS)
}
