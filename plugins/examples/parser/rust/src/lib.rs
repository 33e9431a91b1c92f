//! A parser plugin for `runner`: lines such as `sort/1024: 1200 ns`.

use runner_sdk::{Better, ParserRequest, ParserResponse, Result, SEC_PER_OP};

runner_sdk::parser!(parse);

fn parse(request: ParserRequest) -> Result<ParserResponse> {
    let mut response = ParserResponse::default();
    // The runner stores times as seconds, whatever unit they are given in.
    response.metric(SEC_PER_OP, "ns", Some(Better::Lower));
    // Each file is the output of another process, and so a sample of its own.
    for (file, process) in request.files.iter().zip(0..) {
        for (name, time) in file.text.lines().filter_map(|line| line.strip_suffix(" ns")?.rsplit_once(": ")) {
            let time = time.parse().map_err(|_| format!("{}: `{time}` is not a number", file.name))?;
            let result = response.result(name);
            result.process = process;
            result.metrics.insert(SEC_PER_OP.to_owned(), time);
        }
    }
    Ok(response)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_a_result() -> Result<()> {
        let json = std::fs::read_to_string("request.json")?;
        let results = parse(runner_sdk::serde_json::from_str(&json)?)?.results;
        assert_eq!(results.len(), 12);
        assert_eq!(results[0].metrics[SEC_PER_OP], 1206.0);
        Ok(())
    }
}
