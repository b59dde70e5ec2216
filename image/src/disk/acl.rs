//! POSIX ACLs, which ext4 stores more tightly than `getxattr` shows them (Linux, fs/ext4/acl.h).

const XATTR_VERSION: u32 = 2;
const EXT4_VERSION: u32 = 1;
const NAMED_USER: u16 = 0x02;
const NAMED_GROUP: u16 = 0x08;

/// `None` if the value is not an ACL.
pub(super) fn to_ext4(xattr: &[u8]) -> Option<Vec<u8>> {
    let (entries, []) = xattr.strip_prefix(&XATTR_VERSION.to_le_bytes())?.as_chunks::<8>() else {
        return None;
    };
    let mut stored = EXT4_VERSION.to_le_bytes().to_vec();
    for entry in entries {
        // A tag, permissions and an id. Only named entries keep the id.
        let is_named = matches!(u16::from_le_bytes([entry[0], entry[1]]), NAMED_USER | NAMED_GROUP);
        stored.extend_from_slice(if is_named { entry } else { &entry[..4] });
    }
    Some(stored)
}
