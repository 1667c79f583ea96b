"""The names of Fortran's intrinsic functions."""

INTRINSIC_FUNCTIONS = frozenset(
    """abs achar acos acosh adjustl adjustr aimag aint all allocated anint any asin asinh
    associated atan atan2 atanh bit_size btest ceiling char cmplx conjg cos cosh count cshift dabs
    dble digits dim dot_product dprod dsqrt eoshift epsilon erf erfc exp exponent findloc float
    floor fraction gamma huge hypot iachar iall iand iany ibclr ibits ibset ichar ieor ifix index
    int ior is_contiguous ishft ishftc isnan kind lbound leadz len len_trim lge lgt lle llt log
    log10 logical matmul max max0 maxloc maxval merge min min0 minloc minval mod modulo nearest
    new_line nint norm2 not num_images pack parity popcnt precision present product radix range
    rank real repeat reshape same_type_as scale scan selected_int_kind selected_real_kind shape
    shiftl shiftr sign sin sinh size sngl spacing spread sqrt storage_size sum tan tanh this_image
    tiny trailz transfer transpose trim ubound unpack verify
    bessel_j0 bessel_j1 bessel_jn bessel_y0 bessel_y1 bessel_yn bge bgt ble blt dshiftl dshiftr
    erfc_scaled extends_type_of iparity is_iostat_end is_iostat_eor log_gamma maskl maskr
    maxexponent merge_bits minexponent null out_of_range poppar rrspacing selected_char_kind
    set_exponent shifta
    alog alog10 amax0 amax1 amin0 amin1 amod cabs ccos cexp clog csin csqrt dacos dasin datan
    datan2 dcmplx dconjg dcos dcosh ddim dexp dfloat dimag dint dlog dlog10 dmax1 dmin1 dmod dnint
    dreal dsign dsin dsinh dtan dtanh iabs idim idint idnint isign max1 min1""".split()  # noqa: SIM905
)
