//! HTTP/1.1 messages.

use super::content::Content;

const AGENTS: [&str; 3] = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0.0.0 Safari/537.36",
    "Mozilla/5.0 (X11; Linux x86_64; rv:121.0) Gecko/20100101 Firefox/121.0",
    "Dalvik/2.1.0 (Linux; U; Android 13; Pixel 7 Build/TQ3A.230901.001)",
];

pub fn request(host: &str, content: &mut Content) -> Vec<u8> {
    let [folder, file, key] = [(); 3].map(|()| content.word());
    let (ending, agent) = (content.one_of(&["html", "js", "php", "jpg", "png"]), content.one_of(&AGENTS));
    let (value, cookie) = (content.token(2, 200), content.token(16, 400));
    format!(
        "GET /{folder}/{file}.{ending}?{key}={value}&v=2 HTTP/1.1\r\nHost: {host}\r\nConnection: keep-alive\r\n\
         User-Agent: {agent}\r\nAccept: */*\r\nReferer: http://{host}/{folder}/\r\nAccept-Encoding: gzip, deflate\r\n\
         Accept-Language: en-US,en;q=0.9\r\nCookie: session={cookie}\r\n\r\n"
    )
    .into()
}

/// The head and the body. Most bodies, and all long ones, are as random as media are.
pub fn response(len: usize, content: &mut Content) -> [Vec<u8>; 2] {
    let (kind, body) = match len < 30_000 && content.rng.u8(..3) == 0 {
        true => ("text/html; charset=utf-8", page(len, content)),
        false => ("application/octet-stream", content.noise(len)),
    };
    let (server, tag) = (content.one_of(&["nginx", "Apache", "cloudflare"]), content.token(8, 32));
    let head = format!(
        "HTTP/1.1 200 OK\r\nServer: {server}\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\nContent-Type: {kind}\r\n\
         Content-Length: {}\r\nConnection: keep-alive\r\nETag: \"{tag}\"\r\nCache-Control: max-age=3600\r\n\r\n",
        body.len()
    );
    [head.into(), body]
}

fn page(len: usize, content: &mut Content) -> Vec<u8> {
    let mut page = format!("<!DOCTYPE html>\n<html><head><title>{}</title></head><body>\n", content.word());
    while page.len() < len {
        let ([a, b], text_len) = ([(); 2].map(|()| content.word()), content.size(10, 300));
        let text = String::from_utf8_lossy(&content.prose.text(text_len, &mut content.rng)).into_owned();
        page += &match content.rng.u8(..4) {
            0 => format!("<a href=\"http://{}/{a}/{b}.html\">{text}</a>\n", content.host()),
            1 => format!("<script>function {a}(e) {{ return document.getElementById(\"{b}\").value; }}</script>\n"),
            _ => format!("<div class=\"{a}-{b}\"><p>{text}</p></div>\n"),
        };
    }
    (page + "</body></html>\n").into()
}
