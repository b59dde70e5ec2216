//! Enough of a WebSocket server to echo (RFC 6455).

use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const CLOSE: u8 = 8;

pub(super) fn accept(key: &str) -> String {
    let text = format!("{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
    STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, text.as_bytes()))
}

/// A frame goes back as it came, less its mask.
pub(super) async fn echo(stream: Upgraded) -> io::Result<()> {
    let mut stream = TokioIo::new(stream);
    loop {
        let kind = stream.read_u8().await?;
        let short_len = stream.read_u8().await? & 0x7f;
        let (len, width) = match short_len {
            126 => (stream.read_u16().await?.into(), 2),
            127 => (stream.read_u64().await?, 8),
            len => (len.into(), 0),
        };
        let mask = stream.read_u32().await?.to_be_bytes();
        let mut payload = Vec::new();
        (&mut stream).take(len).read_to_end(&mut payload).await?;
        let mut frame = [&[kind, short_len], &len.to_be_bytes()[8 - width..]].concat();
        frame.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask));
        stream.write_all(&frame).await?;
        stream.flush().await?;
        if kind & 0x0f == CLOSE {
            return stream.shutdown().await;
        }
    }
}
