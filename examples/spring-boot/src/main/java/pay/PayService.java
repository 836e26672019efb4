package pay;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.math.BigDecimal;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.stereotype.Component;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.util.backoff.FixedBackOff;

/** A payment service as it might stand before any replay. */
@SpringBootApplication
public class PayService {
    public static void main(String[] args) {
        SpringApplication.run(PayService.class, args);
    }

    @Bean
    DefaultErrorHandler deadLetters(KafkaTemplate<?, ?> template) {
        return new DefaultErrorHandler(new DeadLetterPublishingRecoverer(template), new FixedBackOff(0, 0));
    }
}

@Component
class PayHandler {
    record Payment(String trade_no, long account, BigDecimal amount) {}

    static class Declined extends RuntimeException {}

    private final JdbcTemplate db;
    private final ObjectMapper json;

    PayHandler(JdbcTemplate db, ObjectMapper json) {
        this.db = db;
        this.json = json;
    }

    @Transactional
    @KafkaListener(topics = "pay-notify")
    public void handle(String value) throws JsonProcessingException {
        Payment payment = json.readValue(value, Payment.class);
        if (payment.amount().signum() <= 0) {
            throw new Declined();
        }
        if (db.update("INSERT INTO pay_idempotency VALUES (?) ON CONFLICT DO NOTHING", payment.trade_no()) == 1) {
            db.update("INSERT INTO ledger VALUES (?, ?, ?)", payment.trade_no(), payment.account(), payment.amount());
        }
    }
}
