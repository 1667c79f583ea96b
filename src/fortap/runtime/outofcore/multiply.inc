call c_f_pointer(a, x, [m, k])
call c_f_pointer(b, y, [k, n])
call c_f_pointer(c, z, [m, n])
z = matmul(x, y)
