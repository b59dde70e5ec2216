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

/// The reverse of [`to_ext4`].
pub(super) fn from_ext4(stored: &[u8]) -> Option<Vec<u8>> {
    let mut rest = stored.strip_prefix(&EXT4_VERSION.to_le_bytes())?;
    let mut xattr = XATTR_VERSION.to_le_bytes().to_vec();
    while let Some(start) = rest.split_off(..4) {
        let is_named = matches!(u16::from_le_bytes([start[0], start[1]]), NAMED_USER | NAMED_GROUP);
        xattr.extend(start);
        xattr.extend(if is_named { rest.split_off(..4)? } else { &[0xff; 4] });
    }
    Some(xattr)
}
