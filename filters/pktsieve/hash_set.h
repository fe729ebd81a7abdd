// Looking a hash up in a list. src/table/hashes.rs builds the table, in which each is a name of one label.

/// A table argument: a file or a list of hashes in hex, and of fingerprints such as JA4's. A * is any text.
typedef struct {
    domain_set pks_names;
} hash_set;

/// The entry that is this text in any letter case, counted from 0, or NO_RULE.
PKS_INLINE uint hash_set_lookup(global const hash_set *set, const uchar *text, uint len)
{
    domain_name name;
    if (len > sizeof name.text)
        return NO_RULE;
    for (name.len = 0; name.len < len; name.len++)
        name.text[name.len] = text[name.len] == '.' ? '?' : pks_lower(text[name.len]);
    return domain_lookup(&set->pks_names, &name);
}
