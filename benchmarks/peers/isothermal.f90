! Isothermal gas with unit sound speed for PyClaw, which ships no such Riemann solver: q = (ρ, ρu[, ρv]).
! As in Clawpack, face i lies between qr(:, i-1) and ql(:, i). The number of equations is set at compile time.

! Roe's solver along the axis `ixy`. SharpClaw reads only the speeds and the fluctuations, so `wave` stays unset.
subroutine rpn2(ixy, maxm, meqn, mwaves, maux, mbc, mx, ql, qr, auxl, auxr, wave, s, amdq, apdq)
    implicit none
    integer :: ixy, maxm, meqn, mwaves, maux, mbc, mx, i, n, t
    double precision, dimension(EQUATIONS, 1-mbc:maxm+mbc) :: ql, qr, amdq, apdq
    double precision :: auxl(*), auxr(*), wave(*), s(2, 1-mbc:maxm+mbc)
    double precision :: jump(EQUATIONS), ratio, weight, u, v, slow, fast, shear, minus(2), plus(2)

    n = 1 + ixy
    t = 4 - ixy
    do i = 1, mx + 1
        jump = ql(:, i) - qr(:, i-1)
        ratio = sqrt(abs(qr(1, i-1) * ql(1, i)))
        weight = 1 / (ratio * (qr(1, i-1) + ql(1, i) + 2 * ratio))
        u = (qr(n, i-1) * (ratio + ql(1, i)) + ql(n, i) * (ratio + qr(1, i-1))) * weight
        s(:, i) = [u - 1, u + 1]
        fast = (jump(n) - (u - 1) * jump(1)) / 2
        slow = jump(1) - fast
        minus = min(s(:, i), 0d0) * [slow, fast]
        plus = max(s(:, i), 0d0) * [slow, fast]
        amdq(1, i) = sum(minus)
        apdq(1, i) = sum(plus)
        amdq(n, i) = sum(minus * s(:, i))
        apdq(n, i) = sum(plus * s(:, i))
        if (EQUATIONS == 3) then
            v = (qr(t, i-1) * (ratio + ql(1, i)) + ql(t, i) * (ratio + qr(1, i-1))) * weight
            shear = jump(t) - v * jump(1)
            amdq(t, i) = v * amdq(1, i) + min(u, 0d0) * shear
            apdq(t, i) = v * apdq(1, i) + max(u, 0d0) * shear
        end if
    end do
end subroutine

! The difference of the flux across each cell, which spares SharpClaw a second Riemann solve.
subroutine tfluct2(ixy, maxm, meqn, mwaves, maux, mbc, mx, ql, qr, auxl, auxr, adq)
    implicit none
    integer :: ixy, maxm, meqn, mwaves, maux, mbc, mx, i, n
    double precision, dimension(EQUATIONS, 1-mbc:maxm+mbc) :: ql, qr, adq
    double precision :: auxl(*), auxr(*)

    n = 1 + ixy
    do i = 1, mx
        adq(:, i) = qr(:, i) * (qr(n, i) / qr(1, i)) - ql(:, i) * (ql(n, i) / ql(1, i))
        adq(n, i) = adq(n, i) + qr(1, i) - ql(1, i)
    end do
end subroutine

subroutine rp1(maxm, meqn, mwaves, maux, mbc, mx, ql, qr, auxl, auxr, wave, s, amdq, apdq)
    integer :: maxm, meqn, mwaves, maux, mbc, mx
    double precision, dimension(*) :: ql, qr, auxl, auxr, wave, s, amdq, apdq
    call rpn2(1, maxm, meqn, mwaves, maux, mbc, mx, ql, qr, auxl, auxr, wave, s, amdq, apdq)
end subroutine

subroutine tfluct1(maxm, meqn, mwaves, maux, mbc, mx, ql, qr, auxl, auxr, adq)
    integer :: maxm, meqn, mwaves, maux, mbc, mx
    double precision, dimension(*) :: ql, qr, auxl, auxr, adq
    call tfluct2(1, maxm, meqn, mwaves, maux, mbc, mx, ql, qr, auxl, auxr, adq)
end subroutine
