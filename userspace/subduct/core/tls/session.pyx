"""A TLS session: its records, for the workers, and its handshake, for Python.

OpenSSL is given memory and not the socket, where it would make a system call for each record.
"""

from libc.stdlib cimport free
from libc.string cimport memcpy

from subduct.core.base.buffer cimport buffer_append, buffer_free, buffer_span
from subduct.core.base.intrinsics cimport allocate, or_die
from subduct.core.base.output cimport output_copy
from subduct.core.base.span cimport bytes_of, span, span_of
from subduct.core.tls cimport openssl as c
from subduct.core.tls.context cimport TlsContext, take_reason

from subduct.core.tls.context import TlsError

cdef enum:
    MAX_NAME_BYTES = 256

NAME_KINDS = {c.GEN_EMAIL: "email", c.GEN_DNS: "DNS", c.GEN_URI: "URI"}
# OpenSSL takes NATS's CONNECT for HTTP's.
NOT_TLS = "wrong version number", "http request", "https proxy request"


class NameMismatchError(TlsError):
    pass


cdef int read_records(c.BIO* bio, char* into, int room) noexcept nogil:
    cdef Span* records = &(<Tls*>c.BIO_get_data(bio)).input
    cdef size_t size = min(records.size, <size_t>room)
    if not size:
        c.BIO_set_retry_read(bio)
        return -1
    memcpy(into, records.at, size)
    records[0] = span(records.at + size, records.size - size)
    return size


cdef int write_records(c.BIO* bio, const char* records, int size) noexcept nogil:
    cdef Tls* tls = <Tls*>c.BIO_get_data(bio)
    if tls.output:
        output_copy(tls.output, tls.pool, span(records, size))
    else:
        buffer_append(&tls.early_output, span(records, size))
    return size


cdef long control(c.BIO* bio, int request, long number, void* pointer) noexcept nogil:
    return request == c.BIO_CTRL_FLUSH


cdef c.BIO_METHOD* memory_method = c.BIO_meth_new(c.BIO_TYPE_SOURCE_SINK, b"subduct")
c.BIO_meth_set_read(memory_method, read_records)
c.BIO_meth_set_write(memory_method, write_records)
c.BIO_meth_set_ctrl(memory_method, control)


cdef void note_failure(Tls* tls, int result) noexcept nogil:
    cdef int error = c.SSL_get_error(tls.ssl, result)
    if error != c.SSL_ERROR_WANT_READ:
        tls.has_ended, tls.is_broken = True, error != c.SSL_ERROR_ZERO_RETURN
        c.ERR_clear_error()  # The queue is the thread's, and would mislead its other sessions.


cdef size_t tls_read(Tls* tls, char* into, size_t room) noexcept nogil:
    """Decrypts from `input`. It stops while there is still room for a whole record."""
    cdef size_t size = 0
    cdef int result
    while tls.input.size and not tls.has_ended and size + RECORD_BYTES <= room:
        result = c.SSL_read(tls.ssl, into + size, RECORD_BYTES)
        if result > 0:
            size += result
        else:
            note_failure(tls, result)
    if tls.has_ended:
        tls.input.size = 0
    return size


cdef void tls_write(Tls* tls, Span plain) noexcept nogil:
    if plain.size and not tls.is_broken and c.SSL_write(tls.ssl, plain.at, plain.size) <= 0:
        tls.has_ended = tls.is_broken = True
        c.ERR_clear_error()


cdef void tls_close(Tls* tls) noexcept nogil:
    if not tls.is_broken:
        c.SSL_shutdown(tls.ssl)
        c.ERR_clear_error()


cdef void tls_free(Tls* tls) noexcept nogil:
    if tls:
        c.SSL_free(tls.ssl)
        buffer_free(&tls.early_output)
        free(tls)


cdef str text_of(const c.ASN1_STRING* string):
    cdef unsigned char* text = NULL
    cdef int size = c.ASN1_STRING_to_UTF8(&text, string)
    if size < 0:
        raise TlsError(f"bad certificate: {take_reason()}")
    try:
        return text[:size].decode()
    finally:
        c.OPENSSL_free(text)


cdef object handshake_error(c.SSL* ssl):
    cdef long result = c.SSL_get_verify_result(ssl)
    reason = take_reason()
    if reason != "certificate verify failed":
        if reason in NOT_TLS:
            reason = "first record does not look like a TLS handshake"
        return TlsError(reason)
    is_name = result in (c.X509_V_ERR_HOSTNAME_MISMATCH, c.X509_V_ERR_IP_ADDRESS_MISMATCH)
    kind = NameMismatchError if is_name else TlsError
    return kind(f"bad certificate: {c.X509_verify_cert_error_string(result).decode()}")


cdef class TlsSession:
    def __cinit__(self, TlsContext context not None, str server_name=None):
        self.tls, self.context = <Tls*>allocate(sizeof(Tls)), context
        cdef c.SSL* ssl = <c.SSL*>or_die(c.SSL_new(context.context))
        cdef c.BIO* bio = <c.BIO*>or_die(c.BIO_new(memory_method))
        self.tls.ssl = ssl
        c.BIO_set_data(bio, self.tls)
        c.BIO_set_init(bio, True)
        c.SSL_set_bio(ssl, bio, bio)
        if server_name is None:
            c.SSL_set_accept_state(ssl)
            return
        c.SSL_set_connect_state(ssl)
        cdef bytes name
        try:
            name = server_name.encode("idna")
        except UnicodeError:
            raise NameMismatchError(f"bad server name {server_name!r}") from None
        if not c.X509_VERIFY_PARAM_set1_ip_asc(c.SSL_get0_param(ssl), name):
            if not (
                name
                and c.X509_VERIFY_PARAM_set1_host(c.SSL_get0_param(ssl), name, len(name))
                and c.SSL_set_tlsext_host_name(ssl, name)
            ):
                raise TlsError(f"bad server name {server_name!r}: {take_reason()}")
            c.ERR_clear_error()

    def __dealloc__(self):
        tls_free(self.tls)

    cdef Tls* held(self) except NULL:
        if not self.tls:
            raise ValueError("a worker has taken the session")
        return self.tls

    cdef Tls* release(self) except NULL:
        cdef Tls* tls = self.held()
        self.tls = NULL
        return tls

    @property
    def has_ended(self):
        return self.held().has_ended

    def receive(self, bytes records):
        cdef Tls* tls = self.held()
        cdef char[RECORD_BYTES] plain
        cdef int result
        tls.input = span_of(records)
        c.ERR_clear_error()  # Python's own use of OpenSSL may have left some.
        if not self.is_established:
            with nogil:
                result = c.SSL_do_handshake(tls.ssl)
            self.is_established = result == 1
            if result != 1 and c.SSL_get_error(tls.ssl, result) != c.SSL_ERROR_WANT_READ:
                tls.has_ended = tls.is_broken = True
                raise handshake_error(tls.ssl)
        parts = []
        while self.is_established and tls.input.size:
            parts.append(plain[:tls_read(tls, plain, RECORD_BYTES)])
        return b"".join(parts)

    def send(self, bytes plain):
        tls_write(self.held(), span_of(plain))

    def close(self):
        if self.is_established:
            tls_close(self.held())

    def take_output(self):
        cdef Buffer* output = &self.held().early_output
        records = bytes_of(buffer_span(output))
        buffer_free(output)
        return records

    @property
    def version(self):
        return c.SSL_get_version(self.held().ssl).decode()

    @property
    def cipher(self):
        return c.SSL_CIPHER_get_name(c.SSL_get_current_cipher(self.held().ssl)).decode()

    @property
    def is_peer_verified(self):
        cdef c.SSL* ssl = self.held().ssl
        return bool(
            c.SSL_get0_peer_certificate(ssl) != NULL
            and c.SSL_get_verify_mode(ssl) & c.SSL_VERIFY_PEER
            and c.SSL_get_verify_result(ssl) == c.X509_V_OK
        )

    def peer_key(self):
        cdef c.X509* certificate = c.SSL_get0_peer_certificate(self.held().ssl)
        if not certificate:
            return None
        cdef unsigned char* encoded = NULL
        cdef int size = c.i2d_X509_PUBKEY(c.X509_get_X509_PUBKEY(certificate), &encoded)
        key = encoded[:max(size, 0)]
        c.OPENSSL_free(encoded)
        return key

    def peer_subject(self):
        cdef c.X509_NAME* subject = c.X509_get_subject_name(verified_certificate(self))
        cdef c.X509_NAME_ENTRY* entry
        cdef char[MAX_NAME_BYTES] name
        parts = {}
        for index in range(c.X509_NAME_entry_count(subject)):
            entry = c.X509_NAME_get_entry(subject, index)
            c.OBJ_obj2txt(name, sizeof(name), c.X509_NAME_ENTRY_get_object(entry), False)
            attribute = name.decode(), text_of(c.X509_NAME_ENTRY_get_data(entry))
            parts.setdefault(c.X509_NAME_ENTRY_set(entry), []).append(attribute)
        return list(parts.values())

    def peer_alternative_names(self):
        cdef c.GENERAL_NAMES* names = <c.GENERAL_NAMES*>c.X509_get_ext_d2i(
            verified_certificate(self), c.NID_subject_alt_name, NULL, NULL
        )
        cdef int kind = 0
        cdef void* value
        found = []
        try:
            for index in range(c.sk_GENERAL_NAME_num(names)):
                value = c.GENERAL_NAME_get0_value(c.sk_GENERAL_NAME_value(names, index), &kind)
                if kind in NAME_KINDS:
                    found.append((NAME_KINDS[kind], text_of(<c.ASN1_STRING*>value)))
        finally:
            c.GENERAL_NAMES_free(names)
        return found


cdef c.X509* verified_certificate(TlsSession session) except NULL:
    if not session.is_peer_verified:
        raise ValueError("the peer has no verified certificate")
    return c.SSL_get0_peer_certificate(session.tls.ssl)
