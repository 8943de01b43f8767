pub fn matches(_: &str, _: &str) -> bool {
    false
}
