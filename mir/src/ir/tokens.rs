//! Cutting IR text at the commas and spaces that are not inside brackets or quotes.

/// The first place outside all brackets and quotes that has a byte of this kind, or a bracket that closes an outer one.
fn find_outer(text: &str, is_stop: impl Fn(u8) -> bool) -> Option<usize> {
    let bytes = text.as_bytes();
    let (mut depth, mut at) = (0usize, 0);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            _ if depth == 0 && is_stop(byte) => return Some(at),
            b'"' => at += 1 + memchr::memchr(b'"', &bytes[at + 1..])?,
            b'(' | b'[' | b'{' | b'<' => depth += 1,
            b')' | b']' | b'}' | b'>' if depth == 0 => return Some(at),
            b')' | b']' | b'}' | b'>' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    None
}

fn split_outer(text: &str, is_stop: impl Fn(u8) -> bool + Clone) -> impl Iterator<Item = &str> + Clone {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest?;
        let end = find_outer(text, |byte| byte == b';' || is_stop(byte));
        rest = end.filter(|&end| is_stop(text.as_bytes()[end])).map(|end| &text[end + 1..]);
        Some(text[..end.unwrap_or(text.len())].trim())
    })
}

/// The items of a list with commas, up to a comment.
pub(super) fn items(text: &str) -> impl Iterator<Item = &str> + Clone {
    split_outer(text, |byte| byte == b',').filter(|item| !item.is_empty())
}

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> + Clone {
    split_outer(text, |byte| byte.is_ascii_whitespace()).filter(|word| !word.is_empty())
}

/// What stands before the first `open` bracket, within it, and after it.
pub(super) fn around_brackets(text: &str, open: u8) -> Option<(&str, &str, &str)> {
    let start = find_outer(text, |byte| byte == open)?;
    let inner = &text[start + 1..];
    let end = find_outer(inner, |_| false)?;
    Some((&text[..start], &inner[..end], &inner[end + 1..]))
}

/// The name that follows a `@` or `%`, as it is spelled, and the rest.
pub(super) fn split_name(text: &str) -> (&str, &str) {
    let end = match text.strip_prefix('"') {
        Some(quoted) => quoted.find('"').map(|end| end + 2),
        None => text.bytes().position(|byte| !byte.is_ascii_alphanumeric() && !b"_-$.".contains(&byte)),
    };
    text.split_at(end.unwrap_or(text.len()))
}

/// The 8 of `align 8`.
pub(super) fn alignment<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<u64> {
    words.find(|&word| word == "align")?;
    words.next()?.trim_end_matches(',').parse().ok().filter(|alignment: &u64| alignment.is_power_of_two())
}
