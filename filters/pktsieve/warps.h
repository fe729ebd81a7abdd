// Keeping a GPU's lanes in step. NVIDIA's lanes that leave a loop at different times may stay apart, and then take
// turns at all that follows. Other devices need none of this.

// A bit for each lane of a warp. All of a team must make the same calls with it, and 0 is a lane by itself.
typedef uint pks_team;

#if defined(PKS_WIDE) && defined(__NV_CL_C_VERSION)

// The lanes that are in step here.
PKS_INLINE pks_team pks_form_team(void)
{
    pks_team team;
    __asm__ volatile("activemask.b32 %0;" : "=r"(team));
    return team;
}

// Waits for the team, and says whether the condition holds for any of it.
PKS_INLINE bool pks_team_any(pks_team team, bool condition)
{
    uint votes = condition;
    if (team)
        __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; bar.warp.sync %1; vote.sync.ballot.b32 %0, p, %1; }"
                         : "+r"(votes)
                         : "r"(team));
    return votes;
}

#else

PKS_INLINE pks_team pks_form_team(void) { return 0; }
PKS_INLINE bool pks_team_any(pks_team team, bool condition) { return condition; }

#endif

PKS_INLINE void pks_team_wait(pks_team team) { pks_team_any(team, false); }
