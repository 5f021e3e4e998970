//! `rig mock PORT PEM` serves a mock provider, with TLS on the port below. `rig load SPEC_JSON` sends requests and
//! prints one verdict for each. Both use 127.0.0.1 only.

use ferrodex_bench::{Error, load, mock};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.as_slice() {
        [command, port, pem] if command == "mock" => mock::serve(port.parse()?, pem).await,
        [command, spec] if command == "load" => {
            let verdicts = load::run(serde_json::from_str(spec)?).await;
            Ok(serde_json::to_writer(std::io::BufWriter::new(std::io::stdout()), &verdicts)?)
        }
        _ => Err("usage: rig mock PORT PEM | rig load SPEC_JSON".into()),
    }
}
