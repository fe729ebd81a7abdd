//! The keywords that walk through a payload.

use super::scene::{CLIENT, Scene};

fn scene() -> Scene {
    let mut scene = Scene::default();
    let payloads: [(&str, &[u8]); 6] = [
        ("abc", b"abcdefghij"),
        ("again", b"abab abc abd XYZ"),
        ("digits", b"0012 0x1f 077 -5"),
        ("binary", b"\0\x02\0\x03ab\x01\0\xff\xfe\x80tail"),
        ("coded", b"x=aGVsbG8gd29ybGQ= y"),
        ("lines", b"AB\ncd\n"),
    ];
    payloads.into_iter().for_each(|(name, bytes)| _ = scene.talk(name, 9).datagram(CLIENT, bytes));
    scene
}

#[test]
fn contents_lie_where_their_modifiers_say() {
    scene().check(
        r#"udp content:"abc"; ==> abc again
        udp content:"ab"; nocase; depth:2; ==> abc again lines
        udp content:"c|64 65|f"; ==> abc
        udp content:"|6 3|de"; ==> abc
        udp content:"cdef"; offset:2; depth:4; ==> abc
        udp content:"cdef"; offset:1; depth:4; ==>
        udp content:"cdef"; offset:3; ==>
        udp content:"ab"; content:"d"; within:1; ==> again
        udp content:"ab"; content:"d"; distance:1; within:1; ==> abc
        udp content:"c"; content:"a"; distance:-3; within:1; ==> abc again
        udp content:"ab"; content:!"c"; within:1; ==> again binary
        udp content:!"a"; ==> digits lines
        udp content:"ab"; startswith; content:"YZ"; distance:0; endswith; ==> again
        udp content:"abc"; content:"XYZ"; fast_pattern; ==> again
        udp content:"i"; isdataat:1,relative; ==> abc binary
        udp content:"hij"; isdataat:!1,relative; ==> abc
        udp isdataat:!10; ==> abc lines
        udp dsize:10; ==> abc
        udp dsize:6<>16; ==> abc binary
        udp dsize:>=16; ==> again digits coded
        udp dsize:!6-16; ==> again digits coded lines
        udp dsize:&3=2; ==> abc lines
        udp requires:version >= 7.0.3 < 8 | >= 8.0.1, keyword bsize; content:"XYZ"; ==> again"#,
    );
}

#[test]
fn numbers_are_read_from_bytes_and_digits() {
    scene().check(
        r#"udp byte_test:2,=,2,0; ==> binary
        udp byte_test:2,=,0x0200,0,little; ==> binary
        udp byte_test:1,!&,0x60,0; ==> binary
        udp byte_test:1,=,6,0,bitmask 0xf0; ==> abc again
        udp byte_test:4,=,12,0,string,dec; ==> digits
        udp byte_test:4,=,10,0,string,oct; ==> digits
        udp byte_test:4,=,31,5,string,hex; ==> digits
        udp content:"c"; byte_test:1,=,98,-2,relative; ==> abc again
        udp byte_test:1,!=,0,30; ==>
        udp byte_jump:2,0; content:"ab"; within:2; ==> binary
        udp byte_jump:2,0,align; content:"|01|"; within:1; ==> binary
        udp byte_jump:2,0,multiplier 2,post_offset -1; content:"b"; within:1; ==> binary
        udp byte_jump:2,0,from_beginning; content:"|00 03|"; within:2; ==> binary
        udp byte_jump:0,0,from_end,post_offset -4; content:"tail"; within:4; ==> binary
        udp byte_jump:2,0,post_offset 12; ==>
        udp byte_extract:2,0,n; content:"ab"; distance:n; within:2; ==> binary
        udp byte_extract:1,0,n; byte_test:1,=,n,2; ==> again binary
        udp byte_math:bytes 1,offset 1,oper *,rvalue 2,result n; content:"ab"; offset:n; depth:2; ==> binary
        udp byte_math:bytes 4,offset 0,oper +,rvalue 36,result n,string dec; byte_test:1,=,n,0; ==> digits"#,
    );
}

#[test]
fn regexes_and_base64_go_on_from_the_match_before() {
    scene().check(
        r#"udp pcre:"/^cd/m"; ==> lines
        udp pcre:"/b.c/is"; ==> lines
        udp pcre:"/a b d/x"; ==> again
        udp pcre:"/bc/A"; ==>
        udp pcre:"/(ab)\1/"; ==> again
        udp pcre:"/\xff\xfe/"; ==> binary
        udp pcre:"/(X)YZ/, flow:letter"; ==> again
        udp content:"ab"; pcre:"/^d/R"; ==> again
        udp content:"abc"; pcre:!"/^d/R"; ==> again
        udp pcre:"/a.c/"; content:"d"; within:1; ==> abc
        udp content:"x="; base64_decode:relative; base64_data; content:"hello world"; ==> coded
        udp base64_decode:bytes 8,offset 2; base64_data; content:"hello "; endswith; ==> coded
        udp base64_decode:bytes 5,offset 2; base64_data; content:"hel"; ==>
        udp base64_decode:bytes 8,offset 2; base64_data; content:"world"; ==>"#,
    );
}
