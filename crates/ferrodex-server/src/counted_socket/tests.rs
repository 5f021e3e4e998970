use ferrodex_core::memory::MemoryLimit;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

use super::*;

const TERMS: DeflateTerms = DeflateTerms { window_bits: Some(15), keeps_context: true };

async fn socket(
    connection: DuplexStream,
    role: Role,
    terms: DeflateTerms,
    max: usize,
    memory: usize,
) -> CountedSocket<DuplexStream> {
    let permit = MemoryLimit::default().permit(memory);
    let limits = SocketLimits { max_message_bytes: max, message_timeout: None, permit, always_read_bytes: 0 };
    CountedSocket::new(connection, role, limits, Some(terms)).await
}

async fn next_data(socket: &mut CountedSocket<DuplexStream>) -> Bytes {
    loop {
        let (message, permit) = socket.next().await.unwrap();
        if !message.is_ping() {
            assert!(permit.bytes() >= message.len());
            return message.into_data();
        }
    }
}

#[tokio::test]
async fn the_examples_of_rfc_7692_are_read_however_their_bytes_arrive() {
    let messages: [&[u8]; 7] = [
        b"\xc1\x07\xf2\x48\xcd\xc9\xc9\x07\x00",
        // Not compressed, so it is no part of the context that the next refers to.
        b"\x81\x05Hello",
        b"\xc1\x05\xf2\x00\x11\x00\x00",
        // In two frames, with a ping between them.
        b"\x41\x03\xf2\x48\xcd\x89\x00\x80\x04\xc9\xc9\x07\x00",
        b"\xc1\x0b\x00\x05\x00\xfa\xffHello\x00",
        // With a final block.
        b"\xc1\x08\xf3\x48\xcd\xc9\xc9\x07\x00\x00",
        b"\xc1\x0d\xf2\x48\x05\x00\x00\x00\xff\xff\xca\xc9\xc9\x07\x00",
    ];
    for bytes_at_once in [1, 2, 3, 100] {
        let (ours, theirs) = duplex(bytes_at_once);
        let (mut from_us, mut to_us) = tokio::io::split(theirs);
        tokio::spawn(async move { to_us.write_all(&messages.concat()).await });
        tokio::spawn(async move { from_us.read_to_end(&mut Vec::new()).await });
        let mut socket = socket(ours, Role::Client, TERMS, 100, 1000).await;
        for _ in messages {
            assert_eq!(next_data(&mut socket).await, "Hello");
        }
    }
}

#[tokio::test]
async fn messages_of_any_size_arrive_whole() {
    let mut random = fastrand::Rng::with_seed(1);
    let sizes = [0, 1, 0, 125, 1024, 1025, 70_000, 1 << 20, 3 << 20];
    let mut texts = sizes.map(|size| "a".repeat(size)).to_vec();
    texts.extend(sizes[..7].iter().map(|size| (0..*size).map(|_| random.char(..)).collect::<String>()));
    for terms in [TERMS, DeflateTerms { window_bits: Some(9), keeps_context: false }] {
        let (client, server) = duplex(1 << 20);
        let mut client = socket(client, Role::Client, terms, 4 << 20, 8 << 20).await;
        let mut server = socket(server, Role::Server, terms, 4 << 20, 8 << 20).await;
        for text in &texts {
            client.send_texts([text.clone().into()]).await.unwrap();
            assert!(next_data(&mut server).await == *text, "{}", text.len());
            (client, server) = (client.shrink_buffers().await, server.shrink_buffers().await);
        }
    }
}

#[tokio::test]
async fn the_limits_apply_to_the_decompressed_size() {
    let read = async |max, memory| {
        // The message fits into the connection only if it is compressed.
        let (client, server) = duplex(2000);
        let mut client = socket(client, Role::Client, TERMS, max, memory).await;
        client.send_texts(["a".repeat(500_000).into()]).await.unwrap();
        socket(server, Role::Server, TERMS, max, memory).await.next().await.map(|(message, _)| message.len())
    };
    assert!(matches!(read(500_000, 600_000).await, Ok(500_000)));
    assert!(matches!(read(499_999, 600_000).await, Err(ReadError::TooLarge(499_999))));
    assert!(matches!(read(500_000, 400_000).await, Err(ReadError::MemoryFull(_))));
}

#[tokio::test]
async fn a_message_that_does_not_decompress_breaks_the_socket() {
    let (ours, mut theirs) = duplex(100);
    theirs.write_all(b"\xc1\x03\xff\xff\xff").await.unwrap();
    assert!(matches!(socket(ours, Role::Client, TERMS, 100, 100).await.next().await, Err(ReadError::Broken(_))));
}
